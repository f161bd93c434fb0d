/* The keyword arguments of lowtri.attention, in their usual forms. */
#ifndef LOWTRI_PYTHON_RULES_H
#define LOWTRI_PYTHON_RULES_H

#include "values.h"

/* Adds a dict of rules to a call that has its sizes and pages. Fails as those of values.h do. */
bool lowtri_read_rules(struct reader *reader, PyObject *rules, lowtri_attention *call);

#endif
