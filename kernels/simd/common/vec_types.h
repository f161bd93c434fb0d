/* Vector types and the operations that need no intrinsic. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_VEC_TYPES_H
#define LOWTRI_KERNELS_SIMD_COMMON_VEC_TYPES_H

#include <stdint.h>
#include <string.h>

#include "kernels/contract/inline.h"
#include "sizes.h"

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t vec_i32 __attribute__((vector_size(LANES * 4)));
typedef uint32_t vec_u32 __attribute__((vector_size(LANES * 4)));
typedef uint16_t vec_u16 __attribute__((vector_size(LANES * 2)));
typedef uint16_t vec_words __attribute__((vector_size(LANES * 4))); /* two to a lane */
typedef int8_t vec_i8 __attribute__((vector_size(LANES * 2)));      /* half a vector of bytes */

/* Loads and stores need no alignment. */
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

INLINE vec vec_load(const void *address) {
    return *(const unaligned_vec *)address;
}

INLINE void vec_store(void *address, vec x) {
    *(unaligned_vec *)address = x;
}

INLINE vec_u16 vec_load_u16(const void *address) {
    vec_u16 x;
    memcpy(&x, address, sizeof x);
    return x;
}

INLINE void vec_store_u16(void *address, vec_u16 x) {
    memcpy(address, &x, sizeof x);
}

INLINE vec_i8 vec_load_half(const void *address) {
    return (vec_i8)vec_load_u16(address);
}

/* The first or the second half. */
INLINE vec_u16 vec_half_of(vec_words words, int half) {
    const union {
        vec_words whole;
        vec_u16 halves[2];
    } both = {words};
    return both.halves[half];
}

/* Of lanes that hold int32 numbers. */
INLINE vec vec_from_i32(vec x) {
    return __builtin_convertvector((vec_i32)x, vec);
}

INLINE vec vec_zero(void) {
    return (vec){0};
}

INLINE vec vec_abs(vec x) {
    return (vec)((vec_u32)x & 0x7fffffff);
}

/* `condition` is the result of a vector comparison. */
INLINE vec_u32 vec_select(vec_i32 condition, vec_u32 chosen, vec_u32 otherwise) {
    return ((vec_u32)condition & chosen) | (~(vec_u32)condition & otherwise);
}

INLINE vec_u32 vec_lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_u32)vec_load(numbers);
}

#endif
