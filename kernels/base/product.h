/* The two matrix products of attention, and the buffers that feed them. */
#ifndef LOWTRI_KERNELS_BASE_PRODUCT_H
#define LOWTRI_KERNELS_BASE_PRODUCT_H

#include "kernels/contract/arena.h"
#include "kernels/contract/range.h"

enum product_kind {
    QK, /* queries times keys, which gives scores */
    PV, /* weights times values */
};

/* The stride of rows that are `floats` long. It is an odd number of cache lines, so that a column
 * spreads over all the cache's sets. */
INLINE int64_t padded_stride(int64_t floats) {
    const int64_t line = CACHE_LINE / sizeof(float);
    return (divide_up(floats, line) | 1) * line;
}

#endif
