/* One step of a register tile in f32. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_TILE_FMA_H
#define LOWTRI_KERNELS_SIMD_COMMON_TILE_FMA_H

#include "vec.h"

static inline vec tile_fma(vec rows, vec broadcast, vec sum) {
    return vec_fma(rows, broadcast, sum);
}

#endif
