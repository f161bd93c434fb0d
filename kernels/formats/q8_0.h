/* A scale, then 32 signed bytes. */
#ifndef LOWTRI_KERNELS_FORMATS_Q8_0_H
#define LOWTRI_KERNELS_FORMATS_Q8_0_H

#include "kernels/formats/blocks.h"

INLINE vec load_q8_0(const char *block, int64_t first) {
    return __builtin_convertvector(vec_load_i8(block + SCALE_BYTES + first), vec) *
           load_block_scale(block);
}

INLINE void store_q8_0(char *block, const float *floats) {
    float steps[QUANT_BLOCK];
    scale_block(block, fabsf(block_extreme(floats)) / 127, floats, -127, 127, steps);
    for (int i = 0; i < QUANT_BLOCK; i++) block[SCALE_BYTES + i] = (char)(int)roundf(steps[i]);
}

#if HAS_INT8_DOT
INLINE vec_i32 load_int8_q8_0(const char *block, int first) {
    return vec_load_block_bytes(block + SCALE_BYTES, unit_bytes(LOWTRI_Q8_0), first);
}
#endif

#endif
