/* AVX-512 F, DQ, BW and VL. portable/vec.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_VEC_H
#define LOWTRI_KERNELS_SIMD_AVX512_VEC_H

#include <immintrin.h>

#include "kernels/simd/common/vec_types.h"

INLINE vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

INLINE vec vec_keep(vec x, vec_u32 bits, vec_u32 probe, vec fill) {
    return _mm512_mask_mov_ps(fill, _mm512_test_epi32_mask((__m512i)bits, (__m512i)probe), x);
}

INLINE uint32_t vec_at_most(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

INLINE uint64_t nonzero_bytes(const char *bytes) {
    const __m512i all = _mm512_loadu_si512(bytes);
    return _mm512_test_epi8_mask(all, all);
}

INLINE float vec_reduce_sum(vec x) {
    return _mm512_reduce_add_ps(x);
}

INLINE float vec_reduce_max(vec x) {
    return _mm512_reduce_max_ps(x);
}

INLINE void vec_store_sums(float sums[4], const vec x[4]) {
    const vec first = _mm512_unpacklo_ps(x[0], x[1]) + _mm512_unpackhi_ps(x[0], x[1]);
    const vec second = _mm512_unpacklo_ps(x[2], x[3]) + _mm512_unpackhi_ps(x[2], x[3]);
    const vec all = _mm512_shuffle_ps(first, second, 0x44) + _mm512_shuffle_ps(first, second, 0xee);
    const __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    _mm_storeu_ps(sums, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

/* Four vectors, within each 128-bit quarter. */
INLINE void transpose_fours(vec out[4], const vec in[4]) {
    const vec ab_low = _mm512_unpacklo_ps(in[0], in[1]), ab_high = _mm512_unpackhi_ps(in[0], in[1]);
    const vec cd_low = _mm512_unpacklo_ps(in[2], in[3]), cd_high = _mm512_unpackhi_ps(in[2], in[3]);
    out[0] = _mm512_shuffle_ps(ab_low, cd_low, 0x44);
    out[1] = _mm512_shuffle_ps(ab_low, cd_low, 0xee);
    out[2] = _mm512_shuffle_ps(ab_high, cd_high, 0x44);
    out[3] = _mm512_shuffle_ps(ab_high, cd_high, 0xee);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec quads[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 4) transpose_fours(quads + i, rows + i);
    UNROLLED for (int i = 0; i < 4; i++) {
        const vec ab_even = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0x88);
        const vec ab_odd = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0xdd);
        const vec cd_even = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0x88);
        const vec cd_odd = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(ab_even, cd_even, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(ab_odd, cd_odd, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(ab_even, cd_even, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(ab_odd, cd_odd, 0xdd);
    }
}

INLINE vec_u32 vec_widen_u16(vec_u16 x) {
    return (vec_u32)_mm512_cvtepu16_epi32((__m256i)x);
}

INLINE vec vec_load_upper_halves(const char *address) {
    return (vec)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(vec_lane_numbers() << 16),
                                               _mm512_castsi256_si512(_mm256_loadu_epi8(address)));
}

INLINE vec_i32 vec_load_i8(const char *address) {
    return (vec_i32)_mm512_cvtepi8_epi32(_mm_loadu_epi8(address));
}

INLINE void vec_store_i8(char *address, vec_i32 x) {
    _mm_storeu_si128((__m128i_u *)address, _mm512_cvtepi32_epi8((__m512i)x));
}

INLINE vec_u16 vec_load_i8_as_u16(const char *address) {
    return (vec_u16)_mm256_cvtepi8_epi16(_mm_loadu_epi8(address));
}

INLINE vec_words vec_words_from_i8(vec_i8 bytes) {
    return (vec_words)_mm512_cvtepi8_epi16((__m256i)bytes);
}

INLINE vec vec_from_f16(vec_u16 halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE vec_u16 vec_to_f16(vec x) {
    return (vec_u16)_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT);
}

#endif
