/* AArch64 NEON. portable/vec.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_VEC_H
#define LOWTRI_KERNELS_SIMD_NEON_VEC_H

#include <arm_neon.h>

#include "kernels/simd/common/vec_types.h"

INLINE vec vec_splat(float x) {
    return vdupq_n_f32(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}

INLINE vec vec_min(vec a, vec b) {
    return vminq_f32(a, b);
}

INLINE vec vec_floor(vec x) {
    return vrndmq_f32(x);
}

INLINE vec vec_keep(vec x, vec_u32 bits, vec_u32 probe, vec fill) {
    return vbslq_f32(vtstq_u32((uint32x4_t)bits, (uint32x4_t)probe), x, fill);
}

INLINE uint32_t vec_at_most(vec a, vec b) {
    return vaddvq_u32(vcleq_f32(a, b) & (uint32x4_t){1, 2, 4, 8});
}

INLINE uint64_t nonzero_bytes(const char *bytes) {
    const uint8x16_t place = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t bits[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        const uint8x16_t quarter = vld1q_u8((const uint8_t *)bytes + 16 * i);
        bits[i] = vtstq_u8(quarter, quarter) & place;
    }
    const uint8x16_t fours = vpaddq_u8(vpaddq_u8(bits[0], bits[1]), vpaddq_u8(bits[2], bits[3]));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(fours, fours)), 0);
}

INLINE float vec_reduce_sum(vec x) {
    return vaddvq_f32(x);
}

INLINE float vec_reduce_max(vec x) {
    return vmaxvq_f32(x);
}

INLINE void vec_store_sums(float sums[4], const vec x[4]) {
    vst1q_f32(sums, vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3])));
}

INLINE void vec_transpose(vec rows[LANES]) {
    const float32x4x2_t ac = vzipq_f32(rows[0], rows[2]), bd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(ac.val[0], bd.val[0]);
    rows[1] = vzip2q_f32(ac.val[0], bd.val[0]);
    rows[2] = vzip1q_f32(ac.val[1], bd.val[1]);
    rows[3] = vzip2q_f32(ac.val[1], bd.val[1]);
}

INLINE vec_u32 vec_widen_u16(vec_u16 x) {
    return (vec_u32)vmovl_u16((uint16x4_t)x);
}

INLINE vec vec_load_upper_halves(const char *address) {
    return (vec)vshll_n_u16((uint16x4_t)vec_load_u16(address), 16);
}

INLINE vec_u16 vec_load_i8_as_u16(const char *address) {
    uint32_t bytes = 0;
    memcpy(&bytes, address, sizeof bytes);
    return (vec_u16)vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(bytes))));
}

INLINE vec_i32 vec_load_i8(const char *address) {
    return (vec_i32)vmovl_s16((int16x4_t)vec_load_i8_as_u16(address));
}

INLINE void vec_store_i8(char *address, vec_i32 x) {
    const int16x4_t halves = vmovn_s32((int32x4_t)x);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    memcpy(address, &bytes, LANES);
}

INLINE vec_words vec_words_from_i8(vec_i8 bytes) {
    return (vec_words)vmovl_s8((int8x8_t)bytes);
}

INLINE vec vec_from_f16(vec_u16 halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16((uint16x4_t)halves));
}

INLINE vec_u16 vec_to_f16(vec x) {
    return (vec_u16)vreinterpret_u16_f16(vcvt_f16_f32(x));
}

#endif
