/* Arm's SDOT, half a block to a vector. avx512/int8_dot.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_NEON_INT8_DOT_H

#include "vec.h"

INLINE vec_i32 vec_load_block_bytes(const char *bytes, UNUSED int64_t block_bytes, int first) {
    return (vec_i32)vld1q_u8((const uint8_t *)bytes + first);
}

INLINE vec_i32 vec_load_block_nibbles(const char *bytes, UNUSED int64_t block_bytes, int first,
                                      char offset) {
    const uint8x16_t both = vld1q_u8((const uint8_t *)bytes);
    return (vec_i32)((first ? both >> 4 : both & 15) - (uint8_t)offset);
}

INLINE vec vec_load_block_scales(const char *block, UNUSED int64_t block_bytes) {
    uint16_t scale = 0;
    memcpy(&scale, block, sizeof scale);
    return vec_from_f16((vec_u16){0} + scale);
}

INLINE vec_i32 vec_dot_quads(vec_i32 keys, vec_i32 queries, vec_i32 sum) {
    return (vec_i32)vdotq_s32((int32x4_t)sum, (int8x16_t)keys, (int8x16_t)queries);
}

#endif
