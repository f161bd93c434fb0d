/* The steps of common/exponent.h, in one instruction each. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_EXPONENT_H
#define LOWTRI_KERNELS_SIMD_AVX512_EXPONENT_H

#include "vec.h"

#define EXPONENT_OFFSET 1
#define POWER_SHORTFALL 2

/* No clamp is needed: the fraction of -inf is zero, and scaling underflows to zero. */
INLINE vec vec_clamp_exponent(vec x) {
    return x;
}

INLINE vec vec_fraction(vec x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vec vec_scale_by_power(vec x, vec exponent) {
    return _mm512_scalef_ps(x, exponent);
}

#endif
