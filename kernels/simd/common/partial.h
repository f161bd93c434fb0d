/* Loads and stores of less than a vector, which touch no other byte. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_PARTIAL_H
#define LOWTRI_KERNELS_SIMD_COMMON_PARTIAL_H

#include "vec.h"

/* The first `count` bytes, and zeros after them. */
INLINE vec vec_load_bytes(const void *address, int64_t count) {
    vec x = vec_zero();
    memcpy(&x, address, (size_t)count);
    return x;
}

INLINE void vec_store_bytes(void *address, vec x, int64_t count) {
    memcpy(address, &x, (size_t)count);
}

#endif
