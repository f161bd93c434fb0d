/* Arm BF16, through BFDOT. avx512/bf16_dot.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_BF16_DOT_H
#define LOWTRI_KERNELS_SIMD_NEON_BF16_DOT_H

#include "vec.h"

INLINE vec vec_dot_pairs(vec a, vec b, vec sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
}

static inline vec tile_dot_pairs(vec rows, vec broadcasts, int lane, vec sum) {
    const bfloat16x8_t a = vreinterpretq_bf16_f32(rows), b = vreinterpretq_bf16_f32(broadcasts);
    return lane == 0   ? vbfdotq_laneq_f32(sum, a, b, 0)
           : lane == 1 ? vbfdotq_laneq_f32(sum, a, b, 1)
           : lane == 2 ? vbfdotq_laneq_f32(sum, a, b, 2)
                       : vbfdotq_laneq_f32(sum, a, b, 3);
}

INLINE vec vec_join_bf16(vec low, vec high) {
    return vreinterpretq_f32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(low), high));
}

INLINE vec vec_pair_up(vec first, vec second) {
    return vreinterpretq_f32_u16(vzip1q_u16(vreinterpretq_u16_bf16(vcvtq_low_bf16_f32(first)),
                                            vreinterpretq_u16_bf16(vcvtq_low_bf16_f32(second))));
}

#endif
