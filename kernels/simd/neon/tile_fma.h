/* One step of a register tile in f32, by one lane of the broadcasts. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_TILE_FMA_H
#define LOWTRI_KERNELS_SIMD_NEON_TILE_FMA_H

#include "vec.h"

/* The instruction takes its lane as a literal. */
static inline vec tile_fma(vec rows, vec broadcasts, int lane, vec sum) {
    return lane == 0   ? vfmaq_laneq_f32(sum, rows, broadcasts, 0)
           : lane == 1 ? vfmaq_laneq_f32(sum, rows, broadcasts, 1)
           : lane == 2 ? vfmaq_laneq_f32(sum, rows, broadcasts, 2)
                       : vfmaq_laneq_f32(sum, rows, broadcasts, 3);
}

/* The same for whole vectors, on any tier. */
INLINE vec add_product(vec sum, vec a, vec b) {
    return vec_fma(a, b, sum);
}

#endif
