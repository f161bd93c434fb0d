/* The operations of common/partial.h, through mask registers. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_PARTIAL_H
#define LOWTRI_KERNELS_SIMD_AVX512_PARTIAL_H

#include "vec.h"

INLINE vec vec_load_bytes(const void *address, int64_t count) {
    return (vec)_mm512_maskz_loadu_epi8((UINT64_C(1) << count) - 1, address);
}

INLINE void vec_store_bytes(void *address, vec x, int64_t count) {
    _mm512_mask_storeu_epi8(address, (UINT64_C(1) << count) - 1, (__m512i)x);
}

#endif
