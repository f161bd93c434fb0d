/* AVX2 with FMA and F16C. portable/vec.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_AVX2_VEC_H
#define LOWTRI_KERNELS_SIMD_AVX2_VEC_H

#include <immintrin.h>

#include "kernels/simd/common/vec_types.h"

INLINE vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return _mm256_min_ps(a, b);
}

INLINE vec vec_floor(vec x) {
    return _mm256_floor_ps(x);
}

INLINE vec vec_keep(vec x, vec_u32 bits, vec_u32 probe, vec fill) {
    return _mm256_blendv_ps(x, fill, (vec)((bits & probe) == 0));
}

INLINE uint32_t vec_at_most(vec a, vec b) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ));
}

INLINE uint64_t nonzero_bytes(const char *bytes) {
    const __m256i zero = _mm256_setzero_si256();
    const __m256i low = _mm256_cmpeq_epi8((__m256i)vec_load(bytes), zero);
    const __m256i high = _mm256_cmpeq_epi8((__m256i)vec_load(bytes + 32), zero);
    return ~((uint32_t)_mm256_movemask_epi8(low) | (uint64_t)(uint32_t)_mm256_movemask_epi8(high)
                                                       << 32);
}

INLINE __m128 add_halves(vec x) {
    return _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
}

INLINE float vec_reduce_sum(vec x) {
    __m128 sum = add_halves(x);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

INLINE float vec_reduce_max(vec x) {
    __m128 max = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    max = _mm_max_ps(max, _mm_movehl_ps(max, max));
    return _mm_max_ss(max, _mm_movehdup_ps(max))[0];
}

INLINE void vec_store_sums(float sums[4], const vec x[4]) {
    const vec first = _mm256_unpacklo_ps(x[0], x[1]) + _mm256_unpackhi_ps(x[0], x[1]);
    const vec second = _mm256_unpacklo_ps(x[2], x[3]) + _mm256_unpackhi_ps(x[2], x[3]);
    _mm_storeu_ps(sums, add_halves(_mm256_shuffle_ps(first, second, 0x44) +
                                   _mm256_shuffle_ps(first, second, 0xee)));
}

/* Four vectors, within each 128-bit half. */
INLINE void transpose_fours(vec out[4], const vec in[4]) {
    const vec ab_low = _mm256_unpacklo_ps(in[0], in[1]), ab_high = _mm256_unpackhi_ps(in[0], in[1]);
    const vec cd_low = _mm256_unpacklo_ps(in[2], in[3]), cd_high = _mm256_unpackhi_ps(in[2], in[3]);
    out[0] = _mm256_shuffle_ps(ab_low, cd_low, 0x44);
    out[1] = _mm256_shuffle_ps(ab_low, cd_low, 0xee);
    out[2] = _mm256_shuffle_ps(ab_high, cd_high, 0x44);
    out[3] = _mm256_shuffle_ps(ab_high, cd_high, 0xee);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec quads[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 4) transpose_fours(quads + i, rows + i);
    UNROLLED for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

INLINE vec_u32 vec_widen_u16(vec_u16 x) {
    return (vec_u32)_mm256_cvtepu16_epi32((__m128i)x);
}

/* One shuffle could do it, but its constant would take a register that full tiles do not have. */
INLINE vec vec_load_upper_halves(const char *address) {
    return (vec)(vec_widen_u16(vec_load_u16(address)) << 16);
}

INLINE vec_i32 vec_load_i8(const char *address) {
    return (vec_i32)_mm256_cvtepi8_epi32(_mm_loadu_si64(address));
}

INLINE void vec_store_i8(char *address, vec_i32 x) {
    const __m256i low_bytes = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si32(address, _mm256_castsi256_si128(low_bytes));
    _mm_storeu_si32(address + 4, _mm256_extracti128_si256(low_bytes, 1));
}

INLINE vec_u16 vec_load_i8_as_u16(const char *address) {
    return (vec_u16)_mm_cvtepi8_epi16(_mm_loadu_si64(address));
}

INLINE vec_words vec_words_from_i8(vec_i8 bytes) {
    return (vec_words)_mm256_cvtepi8_epi16((__m128i)bytes);
}

INLINE vec vec_from_f16(vec_u16 halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE vec_u16 vec_to_f16(vec x) {
    return (vec_u16)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

#endif
