/* Decode's PV. Each weight is broadcast against a few vectors of its key's value. */
#include "kernels/decode/register_tiles.h"

INLINE void add_value(vec sums[][WIDEST_TILE], int rows, int vectors, const float *weights,
                      const vec *value) {
    UNROLLED for (int i = 0; i < rows * vectors; i++) {
        const struct cell cell = cell_at(i, rows, vectors);
        vec *sum = &sums[cell.row][cell.across];
        *sum = vec_fma(vec_splat(weights[cell.row * DECODE_KEY_TILE]), value[cell.across], *sum);
    }
}

/* Adds `vectors` vectors of columns, or under `tail` the last few columns, over all the keys. */
INLINE void value_step(lowtri_type type, int rows, int vectors, bool tail,
                       const struct row_product *product, int first_row, int64_t column,
                       struct prefetcher *ahead) {
    const struct slice cache = product->cache;
    const float *weights = product->scores + first_row * DECODE_KEY_TILE;
    const int64_t stride = product->stride;
    float *results = product->vectors + first_row * stride + column;
    vec sums[DECODE_TILE_ROWS][WIDEST_TILE];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = vec_load(results + row * stride + v * LANES);
        }
    }

    int64_t key = 0;
    do {
        prefetch_some(ahead);
        UNROLLED for (int i = 0; i < STEP_KEYS; i++, key++) {
            vec loaded[WIDEST_TILE];
            if (tail)
                loaded[0] = load_tail(type, cache.rows[key], cache.width);
            else
                load_vectors(type, cache.rows[key], column, vectors, loaded);
            add_value(sums, rows, vectors, weights + key, loaded);
        }
    } while (key < cache.count);

    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vec_store(results + row * stride + v * LANES, sums[row][v]);
        }
    }
}

INLINE void weigh_rows(int rows, int first_row, lowtri_type type, const struct row_product *product,
                       struct prefetcher *ahead) {
    const int64_t width = product->cache.width;
    const int widest = tile_width(type, rows);
    int64_t column = 0;
    UNROLLED for (int halvings = 0; halvings < 3; halvings++) {
        const int vectors = widest >> halvings;
        if (vectors < min64(widest, step_vectors(type))) continue;
        for (; column + vectors * LANES <= width; column += vectors * LANES)
            value_step(type, rows, vectors, false, product, first_row, column, ahead);
    }
    if (has_tail(type, column, width))
        value_step(type, rows, 1, true, product, first_row, tail_column(width), ahead);
}

INLINE void weigh_slice(lowtri_type type, const struct row_product *product) {
    struct prefetcher ahead =
        prefetch_during(type, product, divide_up(product->cache.width, LANES));
    FOR_EACH_ROW_TILE(weigh_rows, product->row_count, tallest_tile(type), type, product, &ahead)
}

void row_values(const struct row_product *product) {
    SPECIALISE_BY_TYPE(weigh_slice, product->cache.type, product);
}
