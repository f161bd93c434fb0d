/* A scale, a minimum, then 5-bit codes. */
#ifndef LOWTRI_KERNELS_FORMATS_Q5_1_H
#define LOWTRI_KERNELS_FORMATS_Q5_1_H

#include "kernels/formats/minimum.h"

INLINE vec load_q5_1(const char *block, int64_t first) {
    return load_five_bits(above_minimum, block, first);
}

INLINE float scale_q5_1(const float *floats) {
    return scale_above_minimum(floats, 32);
}

INLINE void quantise_q5_1(char *block, const float *floats, float scale) {
    vec_i32 codes[BLOCK_VECTORS];
    round_above_minimum(codes, block, floats, scale, 32);
    store_five_bits(block + SCALE_BYTES + MINIMUM_BYTES, codes);
}

#endif
