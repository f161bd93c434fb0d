/* Blocks of 4-bit and 5-bit codes. Of 16 bytes, the low nibbles are the first half of the block and
 * the high ones the second. Fifth bits lie in a word of their own, one for each element. */
#ifndef LOWTRI_KERNELS_FORMATS_CODES_H
#define LOWTRI_KERNELS_FORMATS_CODES_H

#include "kernels/formats/blocks.h"

enum { FIFTH_BITS_BYTES = QUANT_BLOCK / 8, FIFTH_BIT = 16 };

INLINE vec_i32 load_nibbles(const char *bytes, int64_t first) {
    const int half = QUANT_BLOCK / 2;
    return vec_load_i8(bytes + first % half) >> (first < half ? 0 : 4) & 15;
}

/* The codes less `bias`, from the fifth bits and the nibbles that follow them. */
INLINE vec load_five_bits(const char *bits, int64_t first, int bias) {
    uint32_t fifths = 0;
    memcpy(&fifths, bits, sizeof fifths);
    const vec_i32 nibbles = load_nibbles(bits + FIFTH_BITS_BYTES, first);
    return vec_from_i32(vec_keep((vec)(nibbles + (FIFTH_BIT - bias)), (vec_u32){0} + fifths,
                                 1U << (vec_lane_numbers() + (uint32_t)first),
                                 (vec)(nibbles - bias)));
}

INLINE void store_nibbles(char *bytes, const vec_i32 codes[BLOCK_VECTORS]) {
    UNROLLED for (int v = 0; v < BLOCK_VECTORS / 2; v++)
        vec_store_i8(bytes + v * LANES, (codes[v] & 15) | codes[v + BLOCK_VECTORS / 2] << 4);
}

INLINE void store_five_bits(char *bits, const vec_i32 codes[BLOCK_VECTORS]) {
    uint32_t fifths = 0;
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) fifths |=
        vec_at_most(vec_splat(FIFTH_BIT), vec_from_i32((vec)codes[v])) << v * LANES;
    memcpy(bits, &fifths, sizeof fifths);
    store_nibbles(bits + FIFTH_BITS_BYTES, codes);
}

/* Stores the scale, and finds the nearest of `count` even steps, of which code `zero` is none. */
INLINE void round_to_codes(vec_i32 codes[BLOCK_VECTORS], char *block, const float *floats,
                           float scale, int count, int zero) {
    vec steps[BLOCK_VECTORS];
    scale_block(block, scale, floats, (float)(count - zero), steps);
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) codes[v] = __builtin_convertvector(
        vec_min(vec_splat((float)count - 1), steps[v] + ((float)zero + 0.5F)), vec_i32);
}

/* The first element of the greatest size, with its sign. */
INLINE float block_extreme(const float *floats) {
    const float size = block_size(floats);
    uint32_t as_large = 0;
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) as_large |=
        vec_at_most(vec_splat(size), vec_abs(vec_load(floats + i))) << i;
    return size > 0 ? floats[__builtin_ctz(as_large)] : size;
}

#endif
