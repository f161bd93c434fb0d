/* The shapes of decode's register tiles, and how a product's rows are shared among them.
 *
 * Each tile widens K or V anew, so it takes as many rows as it can, and is then as wide as the
 * registers allow: in keys for QK, and in vectors of columns for PV. */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_REGISTER_TILES_H
#define LOWTRI_KERNELS_STREAM_ENGINES_REGISTER_TILES_H

#include "kernels/contract/range.h"
#include "kernels/formats/formats.h"
#include "kernels/stream/engines/products.h"
#include "tile_fma.h"

enum { STEP_KEYS = 4, WIDEST_TILE = STEP_KEYS };

/* A narrow tile loads more for each product. That does not pay in f32, which has no widening to
 * share, nor for a quick widening that a wide tile shares among six rows already. The vectors of a
 * block share its scale, so its tiles are at least two wide. */
INLINE int tallest_tile(lowtri_type type) {
    const bool stays_wide = type == LOWTRI_F32;
    const int least_width = stays_wide                              ? WIDEST_TILE
                            : has_trait(type, FORMAT_SLOW_TO_WIDEN) ? 2
                                                                    : 1;
    return (int)min64(DECODE_TILE_ROWS, PANEL_SUMS / least_width);
}

/* The formats that are slow to widen need a register to spare. */
INLINE int tile_width(lowtri_type type, int rows) {
    const int spare = has_trait(type, FORMAT_SLOW_TO_WIDEN);
    return WIDEST_TILE * rows + spare <= PANEL_SUMS ? WIDEST_TILE : 2 * rows <= PANEL_SUMS ? 2 : 1;
}

/* The lean loops read fp8 this many times too small, and make up for it once for each sum. */
INLINE float shortfall(lowtri_type type) {
    return type == LOWTRI_FP8 ? FP8_SHORTFALL : 1;
}

/* The vector `offset` columns after `start`, which is an even number of vectors into a row, or the
 * start of a block. Its neighbour is whole too. */
INLINE vec load_in_pair(lowtri_type type, const char *start, int64_t offset) {
    if (type == LOWTRI_FP8)
        return load_small_fp8(start + (offset & -(2 * LANES)), (offset & LANES) != 0);
    return is_quantised(type)
               ? load_vector(type, start + bytes_in(type, offset), offset & (QUANT_BLOCK - 1))
               : load_vector(type, start, offset);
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

/* If the rows need several tiles anyway, a quick widening is better shared by wide ones. */
INLINE int most_rows(lowtri_type type, const struct row_product *product) {
    const int tallest = (int)min64(tallest_tile(type), product->register_rows),
              wide = PANEL_SUMS / WIDEST_TILE;
    const bool stays_wide =
        product->row_count > tallest && wide >= 6 && !has_trait(type, FORMAT_SLOW_TO_WIDEN);
    return stays_wide ? (int)min64(tallest, wide) : tallest;
}

/* Shares the last rows evenly between two register tiles: 9 as 5 and 4, not 8 and 1. */
INLINE int next_row_count(int remaining, int most) {
    if (remaining <= most) return remaining;
    return remaining < 2 * most ? (remaining + 1) / 2 : most;
}

/* Calls function(rows, first_row, ...) for each tile of a product's rows, with `rows` as a
 * constant. A tile has up to `most` rows, which is never above the constant `tallest`. */
#define FOR_EACH_ROW_TILE(function, product, most, tallest, ...)                 \
    for (int first = 0, rows = 0; first < (product)->row_count; first += rows) { \
        rows = next_row_count((product)->row_count - first, most);               \
        IF_HEIGHT(1, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(2, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(3, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(4, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(5, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(6, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(7, function, tallest, __VA_ARGS__);                            \
        IF_HEIGHT(8, function, tallest, __VA_ARGS__);                            \
    }
#define IF_HEIGHT(height, function, tallest, ...) \
    if ((height) <= (tallest) && rows == (height)) function(height, first, __VA_ARGS__)
_Static_assert(DECODE_TILE_ROWS <= 8, "each height has its line above");

/* Defines `name`, which calls function(type, product) with the slice's type as a constant. Each
 * type gets a function of its own, since gcc is slow to compile one that holds them all. */
#define DEFINE_FOR_EACH_TYPE(name, function)                                        \
    FOR_EACH_FORMAT(DEFINE_FOR_TYPE, function)                                      \
    void name(const struct row_product *product) {                                  \
        switch (product->cache.type) {                                              \
            FOR_EACH_FORMAT(CALL_BY_NAME, function##_, product)                     \
        case LOWTRI_BOOL: break;                                                    \
        }                                                                           \
        catch_up(product->ahead,                                                    \
                 product->row_count * product->cache.count * product->cache.width); \
    }
#define DEFINE_FOR_TYPE(name, type, function)                                                    \
    __attribute__((noinline)) static void function##_##name(const struct row_product *product) { \
        function(type, product);                                                                 \
    }

#endif
