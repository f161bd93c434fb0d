/* common/code_table.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_AVX2_CODE_TABLE_H
#define LOWTRI_KERNELS_SIMD_AVX2_CODE_TABLE_H

#include "vec.h"

#define LOOKS_UP_CODES 0

INLINE vec_i32 vec_widen_i8(vec_i8 bytes, int half) {
    const __m128i all = (__m128i)bytes;
    return (vec_i32)_mm256_cvtepi8_epi32(half ? _mm_unpackhi_epi64(all, all) : all);
}

INLINE vec_i8 vec_look_up(const int8_t table[16], vec_i8 indices) {
    return (vec_i8)_mm_shuffle_epi8(_mm_loadu_si128((const __m128i_u *)table), (__m128i)indices);
}

#endif
