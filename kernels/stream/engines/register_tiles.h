/* The shapes of decode's register tiles, and how a product's rows are shared among them.
 *
 * Each tile widens K or V anew, so it takes as many rows as it can, and is then as wide as the
 * registers allow: in keys for QK, and in vectors of columns for PV. */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_REGISTER_TILES_H
#define LOWTRI_KERNELS_STREAM_ENGINES_REGISTER_TILES_H

#include "kernels/base/prefetch.h"
#include "kernels/contract/range.h"
#include "kernels/formats/formats.h"
#include "kernels/stream/engines/products.h"

enum { STEP_KEYS = 4, WIDEST_TILE = STEP_KEYS };

/* A narrow tile loads more for each product. That does not pay in f32, which has no widening to
 * share, nor for a quick widening that a wide tile shares among six rows already. The vectors of a
 * block share its scale, so its tiles are at least two wide. */
INLINE int tallest_tile(lowtri_type type) {
    const bool stays_wide = type == LOWTRI_F32 || (!has_trait(type, FORMAT_SLOW_TO_WIDEN) &&
                                                   PANEL_SUMS >= 6 * WIDEST_TILE);
    const int least_width = stays_wide ? WIDEST_TILE : is_quantised(type) ? 2 : 1;
    return (int)min64(DECODE_TILE_ROWS, PANEL_SUMS / least_width);
}

/* The formats that are slow to widen need a register to spare. */
INLINE int tile_width(lowtri_type type, int rows) {
    const int spare = has_trait(type, FORMAT_SLOW_TO_WIDEN);
    return WIDEST_TILE * rows + spare <= PANEL_SUMS ? WIDEST_TILE : 2 * rows <= PANEL_SUMS ? 2 : 1;
}

struct cell {
    int row, across;
};

/* The order of a tile's sums. Only the operands of its shorter side then have to stay in registers.
 */
INLINE struct cell cell_at(int index, int rows, int width) {
    return rows < width ? (struct cell){index % rows, index / rows}
                        : (struct cell){index / width, index % width};
}

/* Shares the last rows evenly between two register tiles: 9 as 5 and 4, not 8 and 1. */
INLINE int next_row_count(int remaining, int most) {
    if (remaining <= most) return remaining;
    return remaining < 2 * most ? (remaining + 1) / 2 : most;
}

INLINE struct prefetcher prefetch_over(const struct row_product *product, int64_t steps) {
    return spread_rows(product->ahead.rows, product->ahead.count, product->ahead.bytes, steps);
}

/* Each tile of rows takes a step for every STEP_KEYS keys and every tile's width of `across`. */
INLINE struct prefetcher prefetch_during(lowtri_type type, const struct row_product *product,
                                         int64_t across) {
    int64_t sweeps = 0;
    for (int left = product->row_count, rows = 0; left > 0; left -= rows) {
        rows = next_row_count(left, tallest_tile(type));
        sweeps += divide_up(across, tile_width(type, rows));
    }
    return prefetch_over(product, sweeps * product->cache.count / STEP_KEYS);
}

/* Calls function(rows, first_row, ...) for each tile of `count` rows, with `rows` as a constant. */
#define FOR_EACH_ROW_TILE(function, count, most, ...)               \
    for (int first = 0, rows = 0; first < (count); first += rows) { \
        rows = next_row_count((count)-first, most);                 \
        IF_HEIGHT(1, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(2, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(3, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(4, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(5, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(6, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(7, function, most, __VA_ARGS__);                  \
        IF_HEIGHT(8, function, most, __VA_ARGS__);                  \
    }
#define IF_HEIGHT(height, function, most, ...) \
    if ((height) <= (most) && rows == (height)) function(height, first, __VA_ARGS__)
_Static_assert(DECODE_TILE_ROWS <= 8, "each height has its line above");

#endif
