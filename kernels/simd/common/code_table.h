/* A tier whose vectors hold all sixteen values of a nibble looks them up. Others unpack codes as
 * bytes, with the operations here. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_CODE_TABLE_H
#define LOWTRI_KERNELS_SIMD_COMMON_CODE_TABLE_H

#include "vec.h"

#define LOOKS_UP_CODES 0

/* The first or the second half of the bytes. */
INLINE vec_i32 vec_widen_i8(vec_i8 bytes, int half) {
    return vec_load_i8((const char *)&bytes + half * LANES);
}

/* Each index is below 16. */
INLINE vec_i8 vec_look_up(const int8_t table[16], vec_i8 indices) {
    for (int i = 0; i < 2 * LANES; i++) indices[i] = table[indices[i]];
    return indices;
}

#endif
