/* Blocks of 4-bit and 5-bit codes. Of 16 bytes, the low nibbles are the first half of the block and
 * the high ones the second. Fifth bits lie in a word of their own, one for each element. */
#ifndef LOWTRI_KERNELS_FORMATS_CODES_H
#define LOWTRI_KERNELS_FORMATS_CODES_H

#include "code_table.h"
#include "kernels/formats/blocks.h"

enum { FIFTH_BITS_BYTES = QUANT_BLOCK / 8, FIFTH_BIT = 16 };

/* In the low four bits of each lane. */
INLINE vec_i32 load_raw_nibbles(const char *bytes, int64_t first) {
    const int half = QUANT_BLOCK / 2;
    return vec_load_i8(bytes + first % half) >> (first < half ? 0 : 4);
}

INLINE vec_i32 load_nibbles(const char *bytes, int64_t first) {
    return load_raw_nibbles(bytes, first) & 15;
}

/* What a format's codes stand for in one block. It is a plain inline function, since it is passed
 * by address. */
typedef vec code_values(const char *block, vec_i32 codes);

/* LANES elements of a block whose nibbles start `offset` bytes in. */
INLINE vec load_four_bits(code_values *values, const char *block, int offset, int64_t first) {
#if LOOKS_UP_CODES
    return vec_look_up_nibbles(values(block, (vec_i32)vec_lane_numbers()),
                               load_raw_nibbles(block + offset, first));
#else
    return values(block, load_nibbles(block + offset, first));
#endif
}

/* The same where the fifth bits start there, and the nibbles follow them. */
INLINE vec load_five_bits(code_values *values, const char *block, int offset, int64_t first) {
    const char *bytes = block + offset + FIFTH_BITS_BYTES;
#if LOOKS_UP_CODES
    uint16_t fifths = 0;
    memcpy(&fifths, block + offset + first / 8, sizeof fifths);
    const vec_i32 codes = (vec_i32)vec_lane_numbers();
    return vec_look_up_five_bits(values(block, codes), values(block, codes + FIFTH_BIT),
                                 load_raw_nibbles(bytes, first), fifths);
#else
    uint32_t fifths = 0;
    memcpy(&fifths, block + offset, sizeof fifths);
    const vec_i32 nibbles = load_nibbles(bytes, first);
    return values(block,
                  (vec_i32)vec_keep((vec)(nibbles + FIFTH_BIT), (vec_u32){0} + fifths,
                                    1U << (vec_lane_numbers() + (uint32_t)first), (vec)nibbles));
#endif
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
