/* A panel's way into the backward pass, and dQ's way out. */
#ifndef LOWTRI_KERNELS_BACKWARD_ROWS_H
#define LOWTRI_KERNELS_BACKWARD_ROWS_H

#include "kernels/backward/state.h"

/* Room for LANES rows each of Q, dO and the output. */
INLINE size_t spare_gradient_rows_bytes(const struct job *job) {
    const int64_t width = max64(job->cache->k.width, job->cache->v.width);
    return (size_t)(3 * LANES * padded_stride(width)) * sizeof(float);
}

void start_gradient_panel(const struct backward *state, struct gradient_panel *panel)
    PER_SIMD(start_gradient_panel);

void write_query_gradients(const struct backward *state, const struct gradient_panel *panel)
    PER_SIMD(write_query_gradients);

#endif
