/* A scale, then 5-bit codes, each 16 more than its value. */
#ifndef LOWTRI_KERNELS_FORMATS_Q5_0_H
#define LOWTRI_KERNELS_FORMATS_Q5_0_H

#include "kernels/formats/codes.h"

INLINE vec load_q5_0(const char *block, int64_t first) {
    return load_five_bits((struct coding){.zero = 16}, block, first);
}

INLINE float scale_q5_0(const float *floats) {
    return block_extreme(floats) / -16;
}

INLINE void quantise_q5_0(char *block, const float *floats, float scale) {
    vec_i32 codes[BLOCK_VECTORS];
    round_to_codes(codes, block, floats, scale, 32, 16);
    store_five_bits(block + SCALE_BYTES, codes);
}

#endif
