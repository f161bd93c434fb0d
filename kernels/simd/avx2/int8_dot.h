/* int8 products on AVX2, a block to a vector. avx512/int8_dot.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_AVX2_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_AVX2_INT8_DOT_H

#include "vec.h"

INLINE vec_i32 vec_load_block_bytes(const char *bytes, UNUSED int64_t block_bytes, int first) {
    return (vec_i32)vec_load(bytes + first);
}

INLINE vec_i32 vec_load_block_nibbles(const char *bytes, UNUSED int64_t block_bytes, int first,
                                      char offset) {
    const vec_i32 twice =
        (vec_i32)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)(bytes + first)));
    const vec_i32 nibbles = twice >> (vec_i32)(vec_lane_numbers() & 4) & 0x0f0f0f0f;
    return (vec_i32)_mm256_sub_epi8((__m256i)nibbles, _mm256_set1_epi8(offset));
}

INLINE vec vec_load_block_scales(const char *block, UNUSED int64_t block_bytes) {
    return _mm256_cvtph_ps(_mm_broadcastw_epi16(_mm_loadu_si16(block)));
}

/* The keys' signs move to the queries. A pair of products is then at most 2 * 128 * 127, which does
 * not saturate. */
INLINE vec_i32 vec_dot_quads(vec_i32 keys, vec_i32 queries, vec_i32 sum) {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)keys),
                                               _mm256_sign_epi8((__m256i)queries, (__m256i)keys));
    return sum + (vec_i32)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

#endif
