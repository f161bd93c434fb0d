/* e4m3, with NaN and no infinity. */
#ifndef LOWTRI_KERNELS_FORMATS_FP8_H
#define LOWTRI_KERNELS_FORMATS_FP8_H

#include "kernels/formats/rounding.h"

enum { FP8_SHORTFALL = 256 };

/* Shifted into an f16, an e4m3 number is FP8_SHORTFALL times too small, subnormals included. The
 * top bit of the exponent is then a copy of the sign, and the sum clears it. Only NaN, whose
 * magnitude is all ones, carries into that bit, which leaves it set. */
#define FP8_AS_F16(words) ((words) << 7 ^ ((((words) << 7) + 0x80) & 0x4000))

INLINE vec load_fp8(const char *address, int64_t first) {
    const vec_u16 words = vec_load_i8_as_u16(address + first);
    return vec_from_f16(FP8_AS_F16(words)) * (float)FP8_SHORTFALL;
}

/* One of two neighbouring vectors, which share their integer work. It is left too small. */
INLINE vec load_small_fp8(const char *pair, int half) {
    const vec_words words = vec_words_from_i8(vec_load_half(pair));
    return vec_from_f16(vec_half_of(FP8_AS_F16(words), half));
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
