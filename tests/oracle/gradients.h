/* The backward pass in float64, pair by pair, and random descriptors for it. */
#ifndef LOWTRI_TESTS_ORACLE_GRADIENTS_H
#define LOWTRI_TESTS_ORACLE_GRADIENTS_H

#include "tests/oracle/reference.h"

enum gradient { D_Q, D_K, D_V, D_BIAS, D_SINKS, GRADIENTS };

/* Each is [batch][heads][tokens][width] by its own shape, or NULL if it was not asked for. */
struct gradient_values {
    struct shape shapes[GRADIENTS];
    double *values[GRADIENTS];
    double *term_squares[GRADIENTS]; /* of the reference: each entry, had nothing cancelled */
    bool wrote_between_elements;
};

/* With unit-normal d_out and d_lse, and any layout for each tensor. */
lowtri_gradients random_gradients(struct scene *scene, const lowtri_attention *call);

struct gradient_values reference_gradients(struct scene *scene, const lowtri_attention *call,
                                           const lowtri_gradients *gradients);

/* Moves the outputs out of the descriptor, leaving them blank for its next run. */
struct gradient_values take_gradients(struct scene *scene, const lowtri_attention *call,
                                      const lowtri_gradients *gradients);

/* Says on stderr what is wrong, if anything. */
bool are_close(const lowtri_attention *call, const lowtri_gradients *gradients,
               const struct gradient_values *result, const struct gradient_values *expected);

static inline int64_t entry_count(struct shape shape) {
    return shape.batch * shape.heads * shape.tokens * shape.width;
}

#endif
