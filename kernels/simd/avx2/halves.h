/* Transposing 16-bit elements before they are widened, which takes half the shuffles. */
#ifndef LOWTRI_KERNELS_SIMD_AVX2_HALVES_H
#define LOWTRI_KERNELS_SIMD_AVX2_HALVES_H

#include "vec.h"

#define TRANSPOSES_HALVES 1

/* Takes eight elements from `byte` on in each of two sets of eight rows. columns[i] gets element i
 * of all sixteen rows. */
INLINE void transpose_halves(vec_u32 columns[LANES], const char *const *first,
                             const char *const *second, int64_t byte) {
    __m256i rows[LANES], pairs[LANES], fours[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = _mm256_loadu2_m128i(
        (const __m128i_u *)(second[i] + byte), (const __m128i_u *)(first[i] + byte));
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_epi16(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi16(rows[i], rows[i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        const int from = i / 4 * 4 + i / 2 % 2;
        fours[i] = _mm256_unpacklo_epi32(pairs[from], pairs[from + 2]);
        fours[i + 1] = _mm256_unpackhi_epi32(pairs[from], pairs[from + 2]);
    }
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        columns[i] = (vec_u32)_mm256_unpacklo_epi64(fours[i / 2], fours[i / 2 + 4]);
        columns[i + 1] = (vec_u32)_mm256_unpackhi_epi64(fours[i / 2], fours[i / 2 + 4]);
    }
}

#endif
