/* Decode's PV. Each weight is broadcast against a few vectors of its key's value. */
#include "kernels/stream/engines/register_tiles.h"

INLINE void add_value(vec sums[][WIDEST_TILE], int rows, int vectors, const float *weights,
                      const vec *value) {
    UNROLLED for (int i = 0; i < rows * vectors; i++) {
        const struct cell cell = cell_at(i, rows, vectors);
        vec *sum = &sums[cell.row][cell.across];
        *sum = vec_fma(vec_splat(weights[cell.row * DECODE_KEY_TILE]), value[cell.across], *sum);
    }
}

/* Where a block is four vectors or more, it is cheaper to scale its weights than its values. */
INLINE bool scales_weights(lowtri_type type) {
    return has_trait(type, FORMAT_INT8) && BLOCK_VECTORS >= 4;
}

INLINE void load_values(lowtri_type type, const char *row, int64_t column, int vectors, vec *out) {
    if (!scales_weights(type)) {
        load_vectors(type, row, column, vectors, out);
        return;
    }
    UNROLLED for (int v = 0; v < vectors; v++) out[v] =
        load_whole(type, row + bytes_in(type, column), (column & (QUANT_BLOCK - 1)) + v * LANES);
}

/* Adds `vectors` vectors of columns, or under `tail` the last few columns, over all the keys. */
INLINE void value_step(lowtri_type type, int rows, int vectors, bool tail,
                       const struct row_product *product, int first_row, const float *weights,
                       int64_t column, struct prefetcher *ahead) {
    const struct slice cache = product->cache;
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
        prefetch_some(ahead, INTO_L2);
        UNROLLED for (int i = 0; i < STEP_KEYS; i++, key++) {
            vec loaded[WIDEST_TILE];
            if (tail)
                loaded[0] = load_tail(type, cache.rows[key], cache.width);
            else
                load_values(type, cache.rows[key], column, vectors, loaded);
            add_value(sums, rows, vectors, weights + key, loaded);
        }
    } while (key < cache.count);

    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vec_store(results + row * stride + v * LANES, sums[row][v]);
        }
    }
}

/* Multiplies some rows' weights by the scales of the blocks at `byte`. */
static void scale_weights(float *scaled, const float *weights, int rows, struct slice cache,
                          int64_t byte) {
    uint16_t scales[DECODE_KEY_TILE];
    for (int64_t key = 0; key < cache.count; key += STEP_KEYS) {
        UNROLLED for (int i = 0; i < STEP_KEYS; i++)
            copy_scale(&scales[key + i], cache.rows[key + i] + byte);
    }
    for (int64_t key = 0; key < cache.count; key += LANES) {
        const vec factors = vec_from_f16(vec_load_u16(scales + key));
        for (int64_t at = key; at < rows * DECODE_KEY_TILE; at += DECODE_KEY_TILE)
            vec_store(scaled + at, vec_load(weights + at) * factors);
    }
}

INLINE void weigh_blocks(int rows, int first_row, lowtri_type type,
                         const struct row_product *product, const float *weights,
                         struct prefetcher *ahead) {
    alignas(CACHE_LINE) float scaled[DECODE_TILE_ROWS * DECODE_KEY_TILE];
    const int vectors = (int)min64(tile_width(type, rows), BLOCK_VECTORS);
    for (int64_t column = 0; column < product->cache.width; column += QUANT_BLOCK) {
        scale_weights(scaled, weights, rows, product->cache, bytes_in(type, column));
        UNROLLED for (int first = 0; first < QUANT_BLOCK; first += vectors * LANES) value_step(
            type, rows, vectors, false, product, first_row, scaled, column + first, ahead);
    }
}

INLINE void weigh_rows(int rows, int first_row, lowtri_type type, const struct row_product *product,
                       struct prefetcher *ahead) {
    const float *weights = product->scores + first_row * DECODE_KEY_TILE;
    if (scales_weights(type)) {
        weigh_blocks(rows, first_row, type, product, weights, ahead);
        return;
    }
    const int64_t width = product->cache.width;
    const int widest = tile_width(type, rows);
    int64_t column = 0;
    UNROLLED for (int halvings = 0; halvings < 3; halvings++) {
        const int vectors = widest >> halvings;
        if (vectors < min64(widest, step_vectors(type))) continue;
        for (; column + vectors * LANES <= width; column += vectors * LANES)
            value_step(type, rows, vectors, false, product, first_row, weights, column, ahead);
    }
    if (has_tail(type, column, width))
        value_step(type, rows, 1, true, product, first_row, weights, tail_column(width), ahead);
}

INLINE void weigh_slice(lowtri_type type, const struct row_product *product) {
    struct prefetcher ahead =
        prefetch_during(type, product, divide_up(product->cache.width, LANES));
    FOR_EACH_ROW_TILE(weigh_rows, product->row_count, tallest_tile(type), type, product, &ahead)
}

void row_values(const struct row_product *product) {
    SPECIALISE_BY_TYPE(weigh_slice, product->cache.type, product);
}
