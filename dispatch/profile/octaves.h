/* Sizes on a logarithmic scale. Those on one step of it are recorded and tuned as one. */
#ifndef LOWTRI_DISPATCH_PROFILE_OCTAVES_H
#define LOWTRI_DISPATCH_PROFILE_OCTAVES_H

#include <stdint.h>

/* Steps up at 2, 3, 4, 6, 8, 12 and so on. */
static inline uint8_t half_octaves(int64_t size) {
    if (size < 2) return 0;
    const int top_bit = 63 - __builtin_clzll((uint64_t)size);
    return (uint8_t)(2 * top_bit + (size >> (top_bit - 1) & 1));
}

/* Each power of two is in the middle of its step. */
static inline uint8_t octaves(int64_t size) {
    return (uint8_t)((half_octaves(size) + 1) / 2);
}

#endif
