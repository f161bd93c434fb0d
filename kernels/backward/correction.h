/* Making up for a coarse forward pass, in two sweeps over a job's tiles.
 *
 * The gradients of a row's scores must add up to its dLSE. With a delta from a 16-bit output they
 * miss that a little, and the miss swamps what is left when large terms cancel: beside an attention
 * sink, or on keys with a shared offset. So the first sweep computes P and dS, sums them and keeps
 * them. The second corrects dS by those sums, and takes the other three products. */
#ifndef LOWTRI_KERNELS_BACKWARD_CORRECTION_H
#define LOWTRI_KERNELS_BACKWARD_CORRECTION_H

#include "kernels/backward/state.h"

/* A weight that dropout takes still counts in the correction, so the first sweep only marks it. */
INLINE vec mark_unless_kept(vec_i32 kept, vec weight) {
    return (vec)((vec_i32)vec_abs(weight) | (~kept & INT32_MIN));
}

/* Between the sweeps. It also corrects the panel's deltas. */
void find_corrections(const struct backward *state, struct gradient_panel *panel)
    PER_SIMD(find_corrections);

/* Leaves what differentiate_scores would from those deltas. */
void correct_scores(const struct backward *state, const struct gradient_panel *panel,
                    struct tile_buffers kept) PER_SIMD(correct_scores);

#endif
