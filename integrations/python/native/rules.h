/* The one way from q, k, v and the keyword arguments of lowtri.attention to its descriptor. */
#ifndef LOWTRI_PYTHON_RULES_H
#define LOWTRI_PYTHON_RULES_H

#include "values.h"

enum { MAX_RULES = 48 };

/* The user's arguments, and what they are read into. Set those and the reader, and zero the rest.
 */
struct request {
    struct reader reader;
    PyObject *q, *k, *v, *rules;
    bool is_backward;

    PyObject *given[MAX_RULES]; /* by their place in the table; NULL if absent or None */
    uint64_t unread;            /* a bit for each of those, so that absent rules cost no time */
    struct view q_view;
    lowtri_attention call;
};

/* The tensors, and how sequences lie in them: side by side, packed end to end, or in pages. */
bool lowtri_read_sizes(struct request *request);

/* That and every other rule, which leaves only the outputs and the threads. */
bool lowtri_read_request(struct request *request);

/* A dict from each rule's name to its type in a PyTorch schema. */
PyObject *lowtri_rule_types(PyObject *module, PyObject *no_arguments);

#endif
