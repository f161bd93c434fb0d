/* AVX-512 VNNI. A quad is four int8 numbers in one 32-bit lane, so a vector holds two blocks. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_AVX512_INT8_DOT_H

enum { HAS_INT8_DOT = 1 };

/* The integers of q8_0 or q4_0 blocks, from element `first` of a block on. Here that is zero. */
INLINE vec_i32 vec_load_quants(lowtri_type type, const char *block, int first) {
    const char *low = block + QUANT_SCALE_BYTES + first, *high = low + unit_bytes(type);
    if (type == LOWTRI_Q8_0)
        return (vec_i32)_mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_epi8(low)),
                                           _mm256_loadu_epi8(high), 1);
    const vec_i32 twice = (vec_i32)_mm512_mask_broadcast_i32x4(
        _mm512_broadcast_i32x4(_mm_loadu_epi8(low)), 0xff00, _mm_loadu_epi8(high));
    const vec_i32 nibbles = twice >> (vec_i32)(vec_lane_numbers() & 4) & 0x0f0f0f0f;
    return (vec_i32)_mm512_sub_epi8((__m512i)nibbles, _mm512_set1_epi8(8));
}

/* For each lane of those integers, the scale of its block. */
INLINE vec vec_load_quant_scales(lowtri_type type, const char *block) {
    const __m256i low = _mm256_broadcastw_epi16(_mm_loadu_si16(block));
    const __m256i high = _mm256_broadcastw_epi16(_mm_loadu_si16(block + unit_bytes(type)));
    return _mm512_cvtph_ps(_mm256_blend_epi32(low, high, 0xf0));
}

/* Adds each quad's four products to `sum`, plus an amount that depends on `queries` alone: here the
 * instruction wants unsigned keys. No query is -128. */
INLINE vec_i32 vec_dot_quads(vec_i32 keys, vec_i32 queries, vec_i32 sum) {
    return (vec_i32)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)((vec_u32)keys ^ 0x80808080),
                                        (__m512i)queries);
}

#endif
