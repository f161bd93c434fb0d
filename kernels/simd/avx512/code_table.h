/* common/code_table.h says what this is for. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_CODE_TABLE_H
#define LOWTRI_KERNELS_SIMD_AVX512_CODE_TABLE_H

#include "vec.h"

#define LOOKS_UP_CODES 1

/* By the low four bits of each lane. */
INLINE vec vec_look_up_nibbles(vec table, vec_i32 nibbles) {
    return _mm512_permutexvar_ps((__m512i)nibbles, table);
}

/* From the second table in the lanes whose bit in `fifths` is set. */
INLINE vec vec_look_up_five_bits(vec low, vec high, vec_i32 nibbles, uint32_t fifths) {
    return _mm512_mask_permutexvar_ps(vec_look_up_nibbles(low, nibbles), (__mmask16)fifths,
                                      (__m512i)nibbles, high);
}

#endif
