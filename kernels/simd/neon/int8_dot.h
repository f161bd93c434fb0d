/* Arm's SDOT. x86/int8_dot.h and avx2/bytes.h describe the operations. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_NEON_INT8_DOT_H

#include "vec.h"

/* ---- Prefill's QK ---- */

enum { KEY_BIAS = 0 };

/* Given intrinsics, gcc copies the sums from register to register. */
#define SDOT(sum, a, b, shape_of_b) \
    __asm__("sdot %0.4s, %1.16b, %2." shape_of_b : "+w"(sum) : "w"(a), "w"(b))

INLINE vec vec_dot_quads(vec keys, vec queries, vec sum) {
    SDOT(sum, keys, queries, "16b");
    return sum;
}

static inline vec tile_dot_quads(vec queries, vec keys, int lane, vec sum) {
    if (lane == 0) SDOT(sum, queries, keys, "4b[0]");
    if (lane == 1) SDOT(sum, queries, keys, "4b[1]");
    if (lane == 2) SDOT(sum, queries, keys, "4b[2]");
    if (lane == 3) SDOT(sum, queries, keys, "4b[3]");
    return sum;
}

/* ---- Streams: a weight is 256 times one signed byte, plus another ---- */

INLINE vec join_halves(vec_i8 low, vec_i8 high) {
    return (vec)vcombine_s8((int8x8_t)low, (int8x8_t)high);
}

INLINE void vec_transpose_quads(vec quads[LANES / 2], const vec_i8 keys[LANES]) {
    const vec first = join_halves(keys[0], keys[1]), second = join_halves(keys[2], keys[3]);
    quads[0] = vuzp1q_f32(first, second);
    quads[1] = vuzp2q_f32(first, second);
}

enum { LANE_VALUES = 4, WEIGHT_LIMBS = 2 };

/* The four low bytes, then the four high ones. A low byte that reads as negative carries one. */
INLINE void vec_store_weights(void *address, vec_u32 weights) {
    const uint8x8_t places = {0, 4, 8, 12, 1, 5, 9, 13};
    vst1_u8(address, vqtbl1_u8((uint8x16_t)(weights + (weights & 0x80) * 2), places));
}

INLINE void vec_split_quads(vec values[1], vec quads) {
    values[0] = quads;
}

INLINE void vec_store_query(void *address, vec_u32 query) {
    vec_store_weights(address, query);
}

INLINE vec vec_join_limbs(const vec sums[WEIGHT_LIMBS]) {
    return vec_from_i32((vec)((vec_i32)sums[0] + (vec_i32)sums[1] * 256));
}

INLINE vec vec_dot_values(vec values, const float *limbs, int i, vec sum) {
    const float32x2_t both = vld1_f32(limbs);
    if (i == 0) SDOT(sum, values, both, "4b[0]");
    if (i == 1) SDOT(sum, values, both, "4b[1]");
    return sum;
}

/* Of the low halves alone, which an intrinsic cannot say. */
INLINE int16x8_t mingle_two(vec_i8 first, vec_i8 second) {
    int16x8_t mingled;
    __asm__("zip1 %0.16b, %1.16b, %2.16b" : "=w"(mingled) : "w"(first), "w"(second));
    return mingled;
}

INLINE void vec_mingle_values(vec mingled[2], const vec_i8 values[4]) {
    const int16x8_t ab = mingle_two(values[0], values[1]), cd = mingle_two(values[2], values[3]);
    mingled[0] = (vec)vzip1q_s16(ab, cd);
    mingled[1] = (vec)vzip2q_s16(ab, cd);
}

INLINE void vec_order_columns(vec columns[2], const vec sums[4]) {
    UNROLLED for (int v = 0; v < 2; v++) columns[v] =
        vec_join_limbs((const vec[]){sums[v], sums[2 + v]});
}

#endif
