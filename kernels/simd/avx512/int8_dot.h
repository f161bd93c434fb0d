/* AVX-512 VNNI. A quad is four int8 numbers in one 32-bit lane.
 *
 * The loads fill a vector from element `first` of a block on, and go on into the next block,
 * `block_bytes` further. Here a vector holds two whole blocks, so `first` is always zero. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_AVX512_INT8_DOT_H

#include "vec.h"

INLINE vec_i32 vec_load_block_bytes(const char *bytes, int64_t block_bytes, int first) {
    return (vec_i32)_mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_epi8(bytes + first)),
                                       _mm256_loadu_epi8(bytes + first + block_bytes), 1);
}

/* A block's 16 low nibbles, then its high ones, each less `offset`. */
INLINE vec_i32 vec_load_block_nibbles(const char *bytes, int64_t block_bytes, int first,
                                      char offset) {
    const vec_i32 twice =
        (vec_i32)_mm512_mask_broadcast_i32x4(_mm512_broadcast_i32x4(_mm_loadu_epi8(bytes + first)),
                                             0xff00, _mm_loadu_epi8(bytes + first + block_bytes));
    const vec_i32 nibbles = twice >> (vec_i32)(vec_lane_numbers() & 4) & 0x0f0f0f0f;
    return (vec_i32)_mm512_sub_epi8((__m512i)nibbles, _mm512_set1_epi8(offset));
}

/* For each lane of those integers, the f16 scale that its block starts with. */
INLINE vec vec_load_block_scales(const char *block, int64_t block_bytes) {
    const __m256i low = _mm256_broadcastw_epi16(_mm_loadu_si16(block));
    const __m256i high = _mm256_broadcastw_epi16(_mm_loadu_si16(block + block_bytes));
    return _mm512_cvtph_ps(_mm256_blend_epi32(low, high, 0xf0));
}

/* Adds each quad's four products to `sum`, plus an amount that depends on `queries` alone: here the
 * instruction wants unsigned keys. No query is -128. */
INLINE vec_i32 vec_dot_quads(vec_i32 keys, vec_i32 queries, vec_i32 sum) {
    return (vec_i32)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)((vec_u32)keys ^ 0x80808080),
                                        (__m512i)queries);
}

#endif
