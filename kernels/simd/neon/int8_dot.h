/* Arm's SDOT, half a block to a vector. avx512/int8_dot.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_NEON_INT8_DOT_H

enum { HAS_INT8_DOT = 1 };

INLINE vec_i32 vec_load_quants(lowtri_type type, const char *block, int first) {
    const uint8_t *bytes = (const uint8_t *)block + QUANT_SCALE_BYTES;
    if (type == LOWTRI_Q8_0) return (vec_i32)vld1q_u8(bytes + first);
    const uint8x16_t both = vld1q_u8(bytes);
    return (vec_i32)((first ? both >> 4 : both & 15) - 8);
}

INLINE vec vec_load_quant_scales(__attribute__((unused)) lowtri_type type, const char *block) {
    uint16_t scale = 0;
    memcpy(&scale, block, sizeof scale);
    return vec_from_f16((vec_u16){0} + scale);
}

INLINE vec_i32 vec_dot_quads(vec_i32 keys, vec_i32 queries, vec_i32 sum) {
    return (vec_i32)vdotq_s32((int32x4_t)sum, (int8x16_t)keys, (int8x16_t)queries);
}

#endif
