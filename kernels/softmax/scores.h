/* What changes a score after QK: the softcap, and a bias from a tensor or from ALiBi. */
#ifndef LOWTRI_KERNELS_SOFTMAX_SCORES_H
#define LOWTRI_KERNELS_SOFTMAX_SCORES_H

#include "kernels/masks/tile.h"

/* Caps `vectors` vectors in each of `count` lines that start `stride` floats apart. */
void apply_softcap(float *scores, int64_t count, int64_t stride, int64_t vectors, float cap)
    PER_SIMD(apply_softcap);

INLINE bool has_bias(const struct job *job, const struct tile *tile) {
    return tile->biased || job->score->alibi_slopes;
}

/* Writes bias_scale * bias - slope * distance for one row, from the tile's origin, over the whole
 * vectors that its keys touch. What hidden keys get does not matter. If the tile starts before the
 * first column, it may write one vector more. */
void load_bias(const struct job *job, const struct row *row, const struct tile *tile, float *bias)
    PER_SIMD(load_bias);

#endif
