/* One step of a register tile in f32. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_TILE_FMA_H
#define LOWTRI_KERNELS_SIMD_COMMON_TILE_FMA_H

#include "vec.h"

static inline vec tile_fma(vec rows, vec broadcast, vec sum) {
    return vec_fma(rows, broadcast, sum);
}

/* The same for whole vectors, on any tier. */
INLINE vec add_product(vec sum, vec a, vec b) {
    return vec_fma(a, b, sum);
}

#endif
