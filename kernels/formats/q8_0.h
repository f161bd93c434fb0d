/* A scale, then 32 signed bytes. */
#ifndef LOWTRI_KERNELS_FORMATS_Q8_0_H
#define LOWTRI_KERNELS_FORMATS_Q8_0_H

#include "kernels/formats/blocks.h"

INLINE vec load_whole_q8_0(const char *block, int64_t first) {
    return __builtin_convertvector(vec_load_i8(block + SCALE_BYTES + first), vec);
}

INLINE vec load_q8_0(const char *block, int64_t first) {
    return load_whole_q8_0(block, first) * load_block_scale(block);
}

INLINE float scale_q8_0(const float *floats) {
    return block_size(floats) / 127;
}

INLINE void quantise_q8_0(char *block, const float *floats, float scale) {
    vec steps[BLOCK_VECTORS];
    scale_block(block, scale, floats, 127, steps);
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
        /* Truncating then rounds ties away from zero. A whole half would round 0.49999997 up. */
        const vec_u32 nearly_half =
            ((vec_u32)steps[v] & 0x80000000) | (vec_u32)vec_splat(0.49999997F);
        vec_store_i8(block + SCALE_BYTES + v * LANES,
                     __builtin_convertvector(steps[v] + (vec)nearly_half, vec_i32));
    }
}

INLINE vec_i8 load_int8_q8_0(const char *block, int first) {
    return vec_load_half(block + SCALE_BYTES + first);
}

#endif
