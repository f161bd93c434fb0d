/* A scale, then 16 bytes. The first half of the block is in their low nibbles, and the second in
 * their high ones. A nibble is 8 more than its value. */
#ifndef LOWTRI_KERNELS_FORMATS_Q4_0_H
#define LOWTRI_KERNELS_FORMATS_Q4_0_H

#include "kernels/formats/blocks.h"
#include "nibbles.h"

INLINE vec load_whole_q4_0(const char *block, int64_t first) {
    const int half = QUANT_BLOCK / 2;
    const vec_i32 bytes = vec_load_i8(block + SCALE_BYTES + first % half);
    return __builtin_convertvector((bytes >> (first < half ? 0 : 4) & 15) - 8, vec);
}

INLINE vec load_q4_0(const char *block, int64_t first) {
    return load_whole_q4_0(block, first) * load_block_scale(block);
}

/* The first element of the greatest size, with its sign. */
INLINE float block_extreme(const float *floats) {
    const float size = block_size(floats);
    uint32_t as_large = 0;
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) as_large |=
        vec_at_most(vec_splat(size), vec_abs(vec_load(floats + i))) << i;
    return size > 0 ? floats[__builtin_ctz(as_large)] : size;
}

INLINE vec_i32 to_nibbles(vec steps) {
    return __builtin_convertvector(vec_min(vec_splat(15), steps + 8.5F), vec_i32);
}

INLINE float scale_q4_0(const float *floats) {
    return block_extreme(floats) / -8;
}

INLINE void quantise_q4_0(char *block, const float *floats, float scale) {
    vec steps[BLOCK_VECTORS];
    scale_block(block, scale, floats, 8, steps);
    UNROLLED for (int v = 0; v < BLOCK_VECTORS / 2; v++) {
        vec_store_i8(block + SCALE_BYTES + v * LANES,
                     to_nibbles(steps[v]) | to_nibbles(steps[v + BLOCK_VECTORS / 2]) << 4);
    }
}

INLINE vec_i8 load_int8_q4_0(const char *block, int first) {
    return vec_load_nibbles(block + SCALE_BYTES, first) - 8;
}

#endif
