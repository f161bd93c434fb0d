#include "kernels/stream/engines/panel.h"

#include "kernels/base/product.h"
#include "kernels/stream/engines/register_tiles.h"
#include "register_tile.h"
#include "tile_fma.h"

enum { TILE_ROWS = PANEL_SUMS / PANEL_VECTORS };

/* results[row][lane] = the sum over `depth` steps of scalars[row][step] * panel[step][lane] */
struct panel_sweep {
    const float *panel, *scalars;
    float *results;
    int64_t scalar_stride, result_stride, depth;
    const struct row_product *product;
};

/* Inline, it would take registers from the tile. */
__attribute__((noinline)) static void prefetch_for(const struct panel_sweep *sweep, int sums) {
    catch_up(sweep->product->ahead, sweep->depth * sums * LANES);
}

/* PV goes on from the results of the slice before. */
INLINE void multiply_tile(int rows, int first_row, enum product_kind kind, int vectors,
                          struct panel_sweep *sweep) {
    const int64_t stride = sweep->result_stride;
    float *results = sweep->results + first_row * stride;
    prefetch_for(sweep, rows * vectors);
    vec sums[TILE_ROWS][PANEL_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = kind == PV ? vec_load(results + row * stride + v * LANES) : vec_zero();
        }
    }
    multiply_keys(sums, rows, vectors, tile_fma, sweep->panel,
                  sweep->scalars + first_row * sweep->scalar_stride, sweep->scalar_stride,
                  sweep->depth);
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vec_store(results + row * stride + v * LANES, sums[row][v]);
        }
    }
}

INLINE void sweep_rows(enum product_kind kind, int vectors, struct panel_sweep *sweep) {
    UNROLLED for (int width = 1; width <= PANEL_VECTORS; width++) {
        if (vectors == width)
            FOR_EACH_ROW_TILE(multiply_tile, sweep->product, TILE_ROWS, TILE_ROWS, kind, width,
                              sweep)
    }
}

INLINE int vectors_from(int64_t first, int64_t end) {
    return (int)(min64(PANEL_ROWS, end - first) / LANES);
}

/* LANES keys, into one vector of a panel of [column][key]. */
INLINE void transpose_keys(lowtri_type type, float *panel, const char *const *keys, int64_t width) {
    const int step = step_vectors(type) * LANES;
    for (int64_t column = 0, byte = 0; column < width;
         column += step, byte += bytes_in(type, step)) {
        UNROLLED for (int offset = 0; offset < step; offset += LANES) {
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++)
                load_vectors(type, keys[i] + byte, offset, 1, &square[i]);
            vec_transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++)
                vec_store(panel + (column + offset + i) * PANEL_ROWS, square[i]);
        }
    }
}

/* Inline, the constants of each format would keep their registers during the products. */
__attribute__((noinline)) static void fill_with_keys(float *panel, struct slice cache,
                                                     int64_t first, int vectors) {
    for (int lane = 0; lane < vectors * LANES; lane += LANES)
        SPECIALISE_BY_TYPE(transpose_keys, cache.type, panel + lane, cache.rows + first + lane,
                           cache.width);
}

void panel_scores(const struct row_product *product) {
    const struct slice cache = product->cache;
    struct panel_sweep sweep = {
        .panel = product->panel,
        .scalars = product->vectors,
        .scalar_stride = product->stride,
        .result_stride = DECODE_KEY_TILE,
        .depth = cache.width,
        .product = product,
    };
    for (int64_t key = 0; key < cache.count; key += PANEL_ROWS) {
        const int vectors = vectors_from(key, cache.count);
        fill_with_keys(product->panel, cache, key, vectors);
        sweep.results = product->scores + key;
        sweep_rows(QK, vectors, &sweep);
    }
}

/* Some vectors of columns of every key, into a panel of [key][column]. */
INLINE void widen_columns(lowtri_type type, float *panel, struct slice cache, int64_t column,
                          int vectors) {
    for (int64_t key = 0; key < cache.count; key++, panel += PANEL_ROWS) {
        vec loaded[PANEL_VECTORS];
        if (vectors == PANEL_VECTORS) {
            load_vectors(type, cache.rows[key], column, PANEL_VECTORS, loaded);
            UNROLLED for (int v = 0; v < PANEL_VECTORS; v++)
                vec_store(panel + v * LANES, loaded[v]);
            continue;
        }
        for (int lane = 0; lane < vectors * LANES; lane += LANES) {
            load_vectors(type, cache.rows[key], column + lane, 1, loaded);
            vec_store(panel + lane, loaded[0]);
        }
    }
}

__attribute__((noinline)) static void fill_with_values(float *panel, struct slice cache,
                                                       int64_t column, int vectors) {
    SPECIALISE_BY_TYPE(widen_columns, cache.type, panel, cache, column, vectors);
}

void panel_values(const struct row_product *product) {
    const struct slice cache = product->cache;
    struct panel_sweep sweep = {
        .panel = product->panel,
        .scalars = product->scores,
        .scalar_stride = DECODE_KEY_TILE,
        .result_stride = product->stride,
        .depth = cache.count,
        .product = product,
    };
    for (int64_t column = 0; column < cache.width; column += PANEL_ROWS) {
        const int vectors = vectors_from(column, cache.width);
        fill_with_values(product->panel, cache, column, vectors);
        sweep.results = product->vectors + column;
        sweep_rows(PV, vectors, &sweep);
    }
}

void ordered_values(const struct row_product *product) {
    const bool in_registers =
        product->row_count <= OWN_THRESHOLDS.halves_rows && !is_quantised(product->cache.type);
    (in_registers ? row_values : panel_values)(product);
}
