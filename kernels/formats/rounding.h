/* Rounding a float by its bits, for the formats that no instruction converts to. */
#ifndef LOWTRI_KERNELS_FORMATS_ROUNDING_H
#define LOWTRI_KERNELS_FORMATS_ROUNDING_H

#include "vec.h"

/* Drops the low `bits` bits of each lane, with ties to even. */
INLINE vec_u32 shift_to_nearest(vec_u32 x, int bits) {
    return (x + ((1U << (bits - 1)) - 1) + (x >> bits & 1)) >> bits;
}

/* The integer nearest to x * factor, in the low 22 bits: adding 1.5 * 2^23 leaves it there. */
INLINE vec_u32 nearest_integers(vec x, vec factor) {
    return (vec_u32)vec_fma(x, factor, vec_splat(0x1.8p23F));
}

INLINE vec_i32 is_nan(vec x) {
    return (vec_i32)vec_abs(x) > 0x7f800000;
}

#endif
