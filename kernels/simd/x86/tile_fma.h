/* One step of a register tile in f32. It is spelled out so that each sum stays in its register:
 * given the intrinsic, gcc moves the sums around until a full tile spills one. */
#ifndef LOWTRI_KERNELS_SIMD_X86_TILE_FMA_H
#define LOWTRI_KERNELS_SIMD_X86_TILE_FMA_H

#include "vec.h"

static inline vec tile_fma(vec rows, vec broadcast, vec sum) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(rows), "v"(broadcast));
    return sum;
}

/* The same for whole vectors, on any tier. */
INLINE vec add_product(vec sum, vec a, vec b) {
    return tile_fma(a, b, sum);
}

#endif
