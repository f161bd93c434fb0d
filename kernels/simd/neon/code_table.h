/* common/code_table.h describes the operations. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_CODE_TABLE_H
#define LOWTRI_KERNELS_SIMD_NEON_CODE_TABLE_H

#include "vec.h"

#define LOOKS_UP_CODES 0

INLINE vec_i32 vec_widen_i8(vec_i8 bytes, int half) {
    const int16x8_t words = vmovl_s8((int8x8_t)bytes);
    return (vec_i32)(half ? vmovl_high_s16(words) : vmovl_s16(vget_low_s16(words)));
}

INLINE vec_i8 vec_look_up(const int8_t table[16], vec_i8 indices) {
    return (vec_i8)vqtbl1_s8(vld1q_s8(table), (uint8x8_t)indices);
}

#endif
