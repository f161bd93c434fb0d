/* A scale, then nibbles, each 8 more than its value. */
#ifndef LOWTRI_KERNELS_FORMATS_Q4_0_H
#define LOWTRI_KERNELS_FORMATS_Q4_0_H

#include "kernels/formats/codes.h"

INLINE vec load_whole_q4_0(const char *block, int64_t first) {
    return load_whole_nibbles((struct coding){.zero = 8}, block, first);
}

INLINE vec load_q4_0(const char *block, int64_t first) {
    return load_four_bits((struct coding){.zero = 8}, block, first);
}

INLINE float scale_q4_0(const float *floats) {
    return block_extreme(floats) / -8;
}

INLINE void quantise_q4_0(char *block, const float *floats, float scale) {
    vec_i32 codes[BLOCK_VECTORS];
    round_to_codes(codes, block, floats, scale, 16, 8);
    store_nibbles(block + SCALE_BYTES, codes);
}

INLINE vec_i8 load_int8_q4_0(const char *block, int first) {
    return vec_load_nibbles(block + SCALE_BYTES, first) - 8;
}

#endif
