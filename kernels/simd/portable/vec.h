/* Any CPU, through the compiler's vector extensions. This file also says what each operation means;
 * the other folders offer the same ones. */
#ifndef LOWTRI_KERNELS_SIMD_PORTABLE_VEC_H
#define LOWTRI_KERNELS_SIMD_PORTABLE_VEC_H

#include "kernels/simd/common/vec_types.h"

INLINE vec vec_splat(float x) {
    return (vec){x, x, x, x};
}

/* a * b + c; other tiers round it once. */
INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

/* A NaN in `b` is kept. With a NaN in `a` alone, the result may be either. */
INLINE vec vec_max(vec a, vec b) {
    return (vec)vec_select(a > b, (vec_u32)a, (vec_u32)b);
}

INLINE vec vec_min(vec a, vec b) {
    return (vec)vec_select(a < b, (vec_u32)a, (vec_u32)b);
}

/* For |x| < 2^22. */
INLINE vec vec_floor(vec x) {
    const vec nearest = (x + 0x1.8p23F) - 0x1.8p23F;
    return nearest + __builtin_convertvector(nearest > x, vec);
}

/* `x` where `bits` has the one bit set in `probe`, and `fill` elsewhere. */
INLINE vec vec_keep(vec x, vec_u32 bits, vec_u32 probe, vec fill) {
    return (vec)vec_select((bits & probe) == 0, (vec_u32)fill, (vec_u32)x);
}

/* Bit i is set if a[i] <= b[i]. */
INLINE uint32_t vec_at_most(vec a, vec b) {
    const vec_i32 bits = (a <= b) & (vec_i32){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}

/* Bit i is set if byte i of 64 is not zero. */
INLINE uint64_t nonzero_bytes(const char *bytes) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i++) bits |= (uint64_t)(bytes[i] != 0) << i;
    return bits;
}

INLINE float vec_reduce_sum(vec x) {
    return (x[0] + x[1]) + (x[2] + x[3]);
}

INLINE float vec_reduce_max(vec x) {
    x = vec_max(x, (vec){x[2], x[3], x[0], x[1]});
    return vec_max(x, (vec){x[1], x[0], x[3], x[2]})[0];
}

INLINE void vec_transpose(vec rows[LANES]) {
    const vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = (vec){a[i], b[i], c[i], d[i]};
}

/* Stores the sum of the lanes of each of four vectors. */
INLINE void vec_store_sums(float sums[4], const vec x[4]) {
    vec lanes[LANES] = {x[0], x[1], x[2], x[3]};
    vec_transpose(lanes);
    vec_store(sums, (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]));
}

INLINE vec_u32 vec_widen_u16(vec_u16 x) {
    return __builtin_convertvector(x, vec_u32);
}

/* Each of LANES 16-bit numbers, in the upper half of its lane. */
INLINE vec vec_load_upper_halves(const char *address) {
    return (vec)(vec_widen_u16(vec_load_u16(address)) << 16);
}

INLINE vec_i32 vec_load_i8(const char *address) {
    const int8_t *bytes = (const int8_t *)address;
    return (vec_i32){bytes[0], bytes[1], bytes[2], bytes[3]};
}

/* The low byte of each lane. */
INLINE void vec_store_i8(char *address, vec_i32 x) {
    for (int i = 0; i < LANES; i++) address[i] = (char)x[i];
}

/* Sign-extended. */
INLINE vec_u16 vec_load_i8_as_u16(const char *address) {
    return __builtin_convertvector(vec_load_i8(address), vec_u16);
}

/* Sign-extended too. */
INLINE vec_words vec_words_from_i8(vec_i8 bytes) {
    return __builtin_convertvector(bytes, vec_words);
}

INLINE vec vec_from_f16(vec_u16 halves) {
    const vec_u32 bits = vec_widen_u16(halves);
    const vec_i32 magnitude = (vec_i32)(bits & 0x7fff);
    const vec_u32 normal = (vec_u32)(magnitude << 13) + ((127 - 15) << 23);
    const vec subnormal = __builtin_convertvector(magnitude, vec) * 0x1p-24F;
    const vec_u32 not_finite = (vec_u32)(magnitude >= 0x7c00) & 0x7f800000;
    return (vec)(vec_select(magnitude < 0x400, (vec_u32)subnormal, normal) | not_finite |
                 (bits & 0x8000) << 16);
}

/* Rounds to nearest, ties to even. */
INLINE vec_u16 vec_to_f16(vec x) {
    const vec size = vec_min(vec_splat(0x1p16F), vec_abs(x)); /* 2^16 encodes as infinity */
    const vec_u32 bits = (vec_u32)size;
    const vec_u32 normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    const vec_u32 subnormal = (vec_u32)(size + 0.5F) & 0x7ff; /* the ulp of 0.5 is 2^-24 */
    const vec_u32 magnitude = vec_select((vec_i32)bits > 0x7f800000, (vec_u32){0} + 0x7e00,
                                         vec_select(size < 0x1p-14F, subnormal, normal));
    return __builtin_convertvector(magnitude | ((vec_u32)x >> 16 & 0x8000), vec_u16);
}

#endif
