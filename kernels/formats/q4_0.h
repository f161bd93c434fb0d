/* A scale, then 16 bytes. The first half of the block is in their low nibbles, and the second in
 * their high ones. A nibble is 8 more than its value. */
#ifndef LOWTRI_KERNELS_FORMATS_Q4_0_H
#define LOWTRI_KERNELS_FORMATS_Q4_0_H

#include "kernels/formats/blocks.h"

INLINE vec load_q4_0(const char *block, int64_t first) {
    const int half = QUANT_BLOCK / 2;
    const vec_i32 bytes = vec_load_i8(block + SCALE_BYTES + first % half);
    return __builtin_convertvector((bytes >> (first < half ? 0 : 4) & 15) - 8, vec) *
           load_block_scale(block);
}

INLINE void store_q4_0(char *block, const float *floats) {
    const int half = QUANT_BLOCK / 2;
    float steps[QUANT_BLOCK];
    scale_block(block, block_extreme(floats) / -8, floats, -8, 7, steps);
    for (int i = 0; i < half; i++)
        block[SCALE_BYTES + i] =
            (char)((int)(steps[i] + 8.5F) | (int)(steps[half + i] + 8.5F) << 4);
}

#if HAS_INT8_DOT
INLINE vec_i32 load_int8_q4_0(const char *block, int first) {
    return vec_load_block_nibbles(block + SCALE_BYTES, unit_bytes(LOWTRI_Q4_0), first, 8);
}
#endif

#endif
