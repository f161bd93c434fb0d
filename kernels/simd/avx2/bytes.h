/* What x86/int8_dot.h needs of AVX2. neon/int8_dot.h offers these operations too. */
#ifndef LOWTRI_KERNELS_SIMD_AVX2_BYTES_H
#define LOWTRI_KERNELS_SIMD_AVX2_BYTES_H

#include "vec.h"

/* Lane i of `quads[j]` becomes quad j of `keys[i]`. */
INLINE void vec_transpose_quads(vec quads[LANES / 2], const vec_i8 keys[LANES]) {
    vec both[4];
    UNROLLED for (int i = 0; i < 4; i++) both[i] =
        (vec)_mm256_set_m128i((__m128i)keys[i + 4], (__m128i)keys[i]);
    transpose_fours(quads, both);
}

/* Puts the values of neighbouring keys side by side: two vectors of columns, in any order. */
INLINE void vec_mingle_values(vec mingled[2], const vec_i8 values[2]) {
    mingled[0] =
        (vec)_mm256_cvtepi8_epi16(_mm_unpacklo_epi8((__m128i)values[0], (__m128i)values[1]));
    mingled[1] =
        (vec)_mm256_cvtepi8_epi16(_mm_unpackhi_epi8((__m128i)values[0], (__m128i)values[1]));
}

/* From the sums of those two vectors, limb after limb, to floats in the order of the columns. */
INLINE void vec_order_columns(vec columns[2], const vec sums[2]) {
    columns[0] = vec_from_i32(sums[0]);
    columns[1] = vec_from_i32(sums[1]);
}

#endif
