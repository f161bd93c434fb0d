/* Ranges as the bits of a 64-bit word. */
#ifndef LOWTRI_KERNELS_BASE_BITS_H
#define LOWTRI_KERNELS_BASE_BITS_H

#include "kernels/contract/range.h"

/* Bits `begin` to `end`; either may lie outside the word. */
INLINE uint64_t bits_between(int64_t begin, int64_t end) {
    begin = max64(begin, 0);
    end = min64(end, 64);
    return begin < end ? UINT64_MAX >> (64 - (end - begin)) << begin : 0;
}

#endif
