/* The upper half of an f32. */
#ifndef LOWTRI_KERNELS_FORMATS_BF16_H
#define LOWTRI_KERNELS_FORMATS_BF16_H

#include "kernels/formats/rounding.h"

INLINE vec load_bf16(const char *address, int64_t first) {
    return vec_load_upper_halves(address + 2 * first);
}

INLINE void store_bf16(char *address, const float *floats) {
    const vec x = vec_load(floats);
    const vec_u32 bits = (vec_u32)x, quiet_nan = bits >> 16 | 0x40;
    const vec_u32 rounded = vec_select(is_nan(x), quiet_nan, shift_to_nearest(bits, 16));
    vec_store_u16(address, __builtin_convertvector(rounded, vec_u16));
}

#endif
