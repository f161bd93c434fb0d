/* AVX-512 BF16. A pair is two bf16 numbers in one 32-bit lane, the first in the low half. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_BF16_DOT_H
#define LOWTRI_KERNELS_SIMD_AVX512_BF16_DOT_H

#include "vec.h"

/* Adds both products of each pair to `sum`. */
INLINE vec vec_dot_pairs(vec a, vec b, vec sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

/* The same as a tile_multiply. */
static inline vec tile_dot_pairs(vec rows, vec broadcast, vec sum) {
    return vec_dot_pairs(rows, broadcast, sum);
}

/* Rounds two vectors to bf16, one after the other. */
INLINE vec vec_join_bf16(vec low, vec high) {
    return (vec)_mm512_cvtne2ps_pbh(high, low);
}

/* Rounds two vectors to bf16, and pairs them lane by lane. */
INLINE vec vec_pair_up(vec first, vec second) {
    const vec_u32 sources = vec_lane_numbers() | (vec_lane_numbers() + LANES) << 16;
    return (vec)_mm512_permutexvar_epi16((__m512i)sources, (__m512i)vec_join_bf16(first, second));
}

#endif
