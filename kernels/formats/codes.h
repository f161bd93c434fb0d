/* Blocks of 4-bit and 5-bit codes. Of 16 bytes, the low nibbles are the first half of the block and
 * the high ones the second. Fifth bits lie in a word of their own, one for each element. */
#ifndef LOWTRI_KERNELS_FORMATS_CODES_H
#define LOWTRI_KERNELS_FORMATS_CODES_H

#include "code_table.h"
#include "kernels/formats/blocks.h"
#include "nibbles.h"

enum { MINIMUM_BYTES = 2, FIFTH_BITS_BYTES = QUANT_BLOCK / 8, FIFTH_BIT = 16 };

/* A code stands for a whole number: its level, or else the code less `zero`. That is multiplied by
 * the scale, and a minimum may be added, which follows the scale as another f16. */
struct coding {
    const int8_t *levels;
    int zero;
    bool has_minimum;
};

INLINE const char *codes_of(struct coding coding, const char *block) {
    return block + SCALE_BYTES + (coding.has_minimum ? MINIMUM_BYTES : 0);
}

/* The product is exact, so this rounds once on every tier. */
INLINE vec apply_scale(struct coding coding, const char *block, vec whole) {
    if (!coding.has_minimum) return whole * load_block_scale(block);
    return vec_fma(whole, load_block_scale(block), load_block_scale(block + SCALE_BYTES));
}

#if LOOKS_UP_CODES
/* In the low four bits of each lane. */
INLINE vec_i32 load_raw_nibbles(const char *bytes, int64_t first) {
    return vec_load_i8(bytes) >> (first ? 4 : 0);
}

/* The whole numbers of the sixteen codes from `first` on. */
INLINE vec whole_numbers(struct coding coding, int first) {
    return vec_from_i32(coding.levels ? (vec)vec_load_i8((const char *)coding.levels)
                                      : (vec)((vec_i32)vec_lane_numbers() + first - coding.zero));
}

/* LANES elements of a block, from `first` on, before they are scaled. */
INLINE vec load_whole_nibbles(struct coding coding, const char *block, int64_t first) {
    return vec_look_up_nibbles(whole_numbers(coding, 0),
                               load_raw_nibbles(codes_of(coding, block), first));
}

INLINE vec load_four_bits(struct coding coding, const char *block, int64_t first) {
    return vec_look_up_nibbles(apply_scale(coding, block, whole_numbers(coding, 0)),
                               load_raw_nibbles(codes_of(coding, block), first));
}

INLINE vec load_five_bits(struct coding coding, const char *block, int64_t first) {
    const char *bits = codes_of(coding, block);
    uint16_t fifths = 0;
    memcpy(&fifths, bits + first / 8, sizeof fifths);
    return vec_look_up_five_bits(apply_scale(coding, block, whole_numbers(coding, 0)),
                                 apply_scale(coding, block, whole_numbers(coding, FIFTH_BIT)),
                                 load_raw_nibbles(bits + FIFTH_BITS_BYTES, first), fifths);
}

#else
/* Two neighbouring vectors come of the same bytes, which the compiler then unpacks once. */
INLINE int pair_of(int64_t first) {
    return (int)(first & -(2 * LANES));
}

INLINE vec whole_numbers(vec_i8 bytes, int64_t first) {
    return vec_from_i32((vec)vec_widen_i8(bytes, (first & LANES) != 0));
}

INLINE vec load_whole_nibbles(struct coding coding, const char *block, int64_t first) {
    const vec_i8 codes = vec_load_nibbles(codes_of(coding, block), pair_of(first));
    return whole_numbers(
        coding.levels ? vec_look_up(coding.levels, codes) : codes - (int8_t)coding.zero, first);
}

INLINE vec load_four_bits(struct coding coding, const char *block, int64_t first) {
    return apply_scale(coding, block, load_whole_nibbles(coding, block, first));
}

INLINE vec load_five_bits(struct coding coding, const char *block, int64_t first) {
    typedef uint64_t eights __attribute__((vector_size(sizeof(vec_i8))));
    const uint8_t *bits = (const uint8_t *)codes_of(coding, block);
    eights fifths;
    UNROLLED for (int i = 0; i < LANES / 4; i++) fifths[i] =
        lowtri_fifth_bit_table[bits[(unsigned)pair_of(first) / 8 + i]];
    const vec_i8 nibbles = vec_load_nibbles((const char *)bits + FIFTH_BITS_BYTES, pair_of(first));
    return apply_scale(
        coding, block,
        whole_numbers(nibbles + (vec_i8)fifths + (int8_t)(FIFTH_BIT - coding.zero), first));
}
#endif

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
