/* In place of the kernels' own header of this name: its rounding, for a CPU with no bf16. */
#ifndef LOWTRI_TESTS_AMX_BF16_DOT_H
#define LOWTRI_TESTS_AMX_BF16_DOT_H

#include "vec.h"

/* To nearest even, in the low half of each lane. As in the instruction, subnormals become zero. */
INLINE vec_u32 rounded_to_bf16(vec x) {
    const vec_u32 bits = (vec_u32)x, size = bits & 0x7fffffff;
    const vec_u32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const vec_u32 finite = vec_select(size < 0x00800000, bits >> 16 & 0x8000, rounded);
    return vec_select(size > 0x7f800000, bits >> 16 | 0x40, finite);
}

INLINE vec vec_join_bf16(vec low, vec high) {
    const vec_u32 first = rounded_to_bf16(low), second = rounded_to_bf16(high);
    vec_words joined;
    for (int i = 0; i < LANES; i++) {
        joined[i] = (uint16_t)first[i];
        joined[LANES + i] = (uint16_t)second[i];
    }
    return (vec)joined;
}

INLINE vec vec_pair_up(vec first, vec second) {
    return (vec)(rounded_to_bf16(first) | rounded_to_bf16(second) << 16);
}

#endif
