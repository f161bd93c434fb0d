/* e4m3, with NaN and no infinity. */
#ifndef LOWTRI_KERNELS_FORMATS_FP8_H
#define LOWTRI_KERNELS_FORMATS_FP8_H

#include "kernels/formats/rounding.h"

/* Shifted into an f16, an e4m3 number is 2^8 too small, subnormals included. Only NaN, whose
 * magnitude is all ones, carries into the top bit of the exponent. */
INLINE vec load_fp8(const char *address, int64_t first) {
    const vec_u16 shifted = vec_load_i8_as_u16(address + first) << 7;
    const vec_u16 magnitude = shifted & 0x3f80;
    return vec_from_f16((shifted & 0xbf80) | ((magnitude + 0x80) & 0x4000)) * 0x1p8F;
}

/* Saturates at 448. */
INLINE void store_fp8(char *address, const float *floats) {
    const vec x = vec_load(floats), size = vec_min(vec_splat(448), vec_abs(x));
    const vec_u32 normal = shift_to_nearest((vec_u32)size - ((127 - 7) << 23), 20);
    const vec_u32 subnormal = (vec_u32)(size + 0x1p14F) & 15; /* the ulp of 2^14 is 2^-9 */
    const vec_u32 magnitude = vec_select(size < 0x1p-6F, subnormal, normal) | (vec_u32)is_nan(x);
    const vec_u32 codes = (magnitude & 0x7f) | ((vec_u32)x >> 24 & 0x80);
    vec_store_i8(address, (vec_i32)codes);
}

#endif
