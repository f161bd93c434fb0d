/* The way out for dK and dV. contract/backward.h describes the last two. */
#ifndef LOWTRI_KERNELS_BACKWARD_KEY_SUMS_H
#define LOWTRI_KERNELS_BACKWARD_KEY_SUMS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/backward.h"

INLINE float *tile_of(const struct key_sums *sums, int64_t tile) {
    return sums->floats + tile * BACKWARD_KEY_TILE * sums->stride;
}

/* Adds `addends` to a tile that is touched or in the output, and leaves them zero. */
void move_into_tile(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *sums, int64_t tile, float *addends)
    PER_SIMD(move_into_tile);

void add_key_sums(const struct job *job, const struct gradient_view *gradients,
                  const struct key_sums *sums, const struct key_sums *part, int64_t tile)
    PER_SIMD(add_key_sums);
void write_key_sums(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *sums, struct range keys) PER_SIMD(write_key_sums);

#endif
