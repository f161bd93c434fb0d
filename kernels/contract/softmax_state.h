/* One row's online softmax over the keys so far. docs/reference/architecture.md derives it. */
#ifndef LOWTRI_KERNELS_CONTRACT_SOFTMAX_STATE_H
#define LOWTRI_KERNELS_CONTRACT_SOFTMAX_STATE_H

#include <float.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/contract/arena.h"
#include "kernels/contract/views.h"

enum { MAX_LANES = 16 };

/* A row's maximum starts here, not at -inf, so that score - max is never inf - inf. */
#define NO_SCORE (-FLT_MAX)

/* The output is values / sum. Both are scaled by exp(-max). */
struct softmax_state {
    float max, sum;
    alignas(CACHE_LINE) float values[];
};

INLINE size_t state_bytes(int64_t value_width) {
    return sizeof(struct softmax_state) + (size_t)round_up(value_width, MAX_LANES) * sizeof(float);
}

INLINE void clear_state(struct softmax_state *state, int64_t value_width) {
    memset(state, 0, state_bytes(value_width));
    state->max = NO_SCORE;
}

INLINE struct softmax_state *state_at(struct softmax_state *states, int64_t row,
                                      int64_t value_width) {
    return (struct softmax_state *)((char *)states + (size_t)row * state_bytes(value_width));
}

/* Where a finished row goes. */
struct row_output {
    const struct matrix *matrix;
    char *address;
    float *lse; /* may be NULL */
    float sink; /* -inf for none */
    float scale;
};

#endif
