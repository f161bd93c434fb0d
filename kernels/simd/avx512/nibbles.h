/* The operation of common/nibbles.h. Half a vector holds all 32, so `first` is zero. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_NIBBLES_H
#define LOWTRI_KERNELS_SIMD_AVX512_NIBBLES_H

#include "vec.h"

INLINE vec_i8 vec_load_nibbles(const char *bytes, UNUSED int first) {
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_epi8(bytes));
    return (vec_i8)_mm256_srlv_epi64(twice, _mm256_set_epi64x(4, 4, 0, 0)) & 15;
}

#endif
