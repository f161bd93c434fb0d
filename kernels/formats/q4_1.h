/* A scale, a minimum, then nibbles. */
#ifndef LOWTRI_KERNELS_FORMATS_Q4_1_H
#define LOWTRI_KERNELS_FORMATS_Q4_1_H

#include "kernels/formats/minimum.h"

INLINE vec load_q4_1(const char *block, int64_t first) {
    return load_four_bits(above_minimum, block, first);
}

INLINE float scale_q4_1(const float *floats) {
    return scale_above_minimum(floats, 16);
}

INLINE void quantise_q4_1(char *block, const float *floats, float scale) {
    vec_i32 codes[BLOCK_VECTORS];
    round_above_minimum(codes, block, floats, scale, 16);
    store_nibbles(block + SCALE_BYTES + MINIMUM_BYTES, codes);
}

#endif
