/* A panel's way into the backward pass, and dQ's way out. */
#ifndef LOWTRI_KERNELS_BACKWARD_ROWS_H
#define LOWTRI_KERNELS_BACKWARD_ROWS_H

#include "kernels/backward/state.h"

void start_gradient_panel(const struct backward *state, struct gradient_panel *panel)
    PER_SIMD(start_gradient_panel);

/* To and from those that the plan holds. */
void save_statistics(const struct backward *state, const struct gradient_panel *panel)
    PER_SIMD(save_statistics);
void load_statistics(const struct backward *state, struct gradient_panel *panel)
    PER_SIMD(load_statistics);

void write_query_gradients(const struct backward *state, const struct gradient_panel *panel)
    PER_SIMD(write_query_gradients);

#endif
