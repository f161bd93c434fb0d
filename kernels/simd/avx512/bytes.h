/* What x86/int8_dot.h needs of AVX-512. avx2/bytes.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_BYTES_H
#define LOWTRI_KERNELS_SIMD_AVX512_BYTES_H

#include "vec.h"

/* Keys i and i + 4 share a vector, so that the last step takes alternate quarters. */
INLINE void vec_transpose_quads(vec quads[LANES / 2], const vec_i8 keys[LANES]) {
    vec both[8], fours[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        const vec_i8 *first = keys + i / 4 * 8 + i % 4;
        both[i] = (vec)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)first[0]),
                                          (__m256i)first[4], 1);
    }
    UNROLLED for (int i = 0; i < 8; i += 4) transpose_fours(fours + i, both + i);
    UNROLLED for (int i = 0; i < 4; i++) {
        quads[i] = _mm512_shuffle_f32x4(fours[i], fours[i + 4], 0x88);
        quads[i + 4] = _mm512_shuffle_f32x4(fours[i], fours[i + 4], 0xdd);
    }
}

/* The first vector gets columns 0 to 7 and 16 to 23. */
INLINE void vec_mingle_values(vec mingled[2], const vec_i8 values[2]) {
    mingled[0] =
        (vec)_mm512_cvtepi8_epi16(_mm256_unpacklo_epi8((__m256i)values[0], (__m256i)values[1]));
    mingled[1] =
        (vec)_mm512_cvtepi8_epi16(_mm256_unpackhi_epi8((__m256i)values[0], (__m256i)values[1]));
}

INLINE void vec_order_columns(vec columns[2], const vec sums[2]) {
    columns[0] = vec_from_i32(_mm512_shuffle_f32x4(sums[0], sums[1], 0x44));
    columns[1] = vec_from_i32(_mm512_shuffle_f32x4(sums[0], sums[1], 0xee));
}

#endif
