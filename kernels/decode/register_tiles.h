/* The shapes of decode's register tiles, and how a product's rows are shared among them. */
#ifndef LOWTRI_KERNELS_DECODE_REGISTER_TILES_H
#define LOWTRI_KERNELS_DECODE_REGISTER_TILES_H

#include "kernels/base/prefetch.h"
#include "kernels/contract/range.h"
#include "kernels/decode/products.h"
#include "kernels/formats/formats.h"

enum {
    STEP_KEYS = 4,    /* keys in the QK register tile */
    STEP_VECTORS = 4, /* vectors of value columns in the PV register tile */
    TALL_ROWS = 4,    /* rows in either, for formats that are slow to widen */
};

_Static_assert((int)DECODE_STEP_ROWS <= TALL_ROWS && TALL_ROWS <= 2 * DECODE_STEP_ROWS,
               "a tall tile must fit the registers at half its width");

/* Each register tile widens K or V anew, so the formats that pay most for that get the tallest. */
INLINE int step_rows(lowtri_type type) {
    return has_trait(type, FORMAT_SLOW_TO_WIDEN) ? TALL_ROWS : DECODE_STEP_ROWS;
}

/* A tile with more rows than the tier has registers for is half as wide. */
INLINE int fitting_width(int rows, int full_width) {
    return rows > DECODE_STEP_ROWS ? full_width / 2 : full_width;
}

/* Shares the last rows evenly between two register tiles: 5 as 3 and 2, not 4 and 1. */
INLINE int next_row_count(int remaining, int most) {
    if (remaining <= most) return remaining;
    return remaining < 2 * most ? (remaining + 1) / 2 : most;
}

/* For a product in which each tile of rows goes over the keys `sweeps` times. */
INLINE struct prefetcher prefetch_during(lowtri_type type, const struct row_product *product,
                                         int64_t sweeps) {
    const int64_t keys = product->cache.count;
    return spread_rows(product->ahead, product->ahead ? keys : 0, product->ahead_bytes,
                       divide_up(product->row_count, step_rows(type)) * sweeps * keys / STEP_KEYS);
}

/* Calls function(type, rows, first_row, product, ...) for each tile, with `rows` as a constant. */
#define FOR_EACH_ROW_TILE(function, type, product, ...)                          \
    for (int first = 0, rows = 0; first < (product)->row_count; first += rows) { \
        rows = next_row_count((product)->row_count - first, step_rows(type));    \
        if (rows == 1)                                                           \
            function(type, 1, first, product, __VA_ARGS__);                      \
        else if (rows == 2 || step_rows(type) == 2)                              \
            function(type, 2, first, product, __VA_ARGS__);                      \
        else if (rows == 3)                                                      \
            function(type, 3, first, product, __VA_ARGS__);                      \
        else                                                                     \
            function(type, TALL_ROWS, first, product, __VA_ARGS__);              \
    }

#endif
