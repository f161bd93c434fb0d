/* Nibbles as bytes. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_NIBBLES_H
#define LOWTRI_KERNELS_SIMD_COMMON_NIBBLES_H

#include "vec.h"

/* Of 16 bytes come their low nibbles, then their high ones. This gives those from `first` on. */
INLINE vec_i8 vec_load_nibbles(const char *bytes, int first) {
    const vec_u16 both = vec_load_u16(bytes + (first & 15));
    return (vec_i8)(both >> (first & 16) / 4 & 0x0f0f);
}

#endif
