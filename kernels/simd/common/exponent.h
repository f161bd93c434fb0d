/* The steps of 2^x, from a tier's vec_floor. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_EXPONENT_H
#define LOWTRI_KERNELS_SIMD_COMMON_EXPONENT_H

#include "vec.h"

#ifndef EXPONENT_OFFSET
#define EXPONENT_OFFSET 1
#endif
#define POWER_SHORTFALL 1

/* Clamps x <= 0 to where vec_scale_by_power is valid. At the limit, that gives exactly zero. */
INLINE vec vec_clamp_exponent(vec x) {
    return vec_max(vec_splat(-127 - EXPONENT_OFFSET), x);
}

INLINE vec vec_fraction(vec x) {
    return x - vec_floor(x);
}

/* x * 2^(floor(exponent) + EXPONENT_OFFSET) / POWER_SHORTFALL. A NaN exponent gives any power: its
 * x is NaN too. */
INLINE vec vec_scale_by_power(vec x, vec exponent) {
    /* Adding 2^23 leaves the biased exponent in the low bits. */
    return x * (vec)((vec_u32)(vec_floor(exponent) + (0x1p23F + 127 + EXPONENT_OFFSET)) << 23);
}

#endif
