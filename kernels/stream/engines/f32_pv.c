/* Decode's PV. Each weight is broadcast against a few vectors of its key's value. */
#include "kernels/stream/engines/register_tiles.h"

/* Where a block is four vectors or more, it is cheaper to scale its weights than its values. */
INLINE bool scales_weights(lowtri_type type) {
    return has_trait(type, FORMAT_INT8) && BLOCK_VECTORS >= 4;
}

/* From `column` on, which is zero or within the block at `start`. A vector is loaded when its first
 * row needs it, or the fullest tiles would spill. */
INLINE void add_value(vec sums[][WIDEST_TILE], lowtri_type type, int rows, int vectors,
                      const float *weights, const char *start, int64_t column) {
    vec value[WIDEST_TILE];
    UNROLLED for (int i = 0; i < rows * vectors; i++) {
        const struct cell cell = cell_at(i, rows, vectors);
        const int64_t first = column + cell.across * LANES;
        if (cell.row == 0)
            value[cell.across] = scales_weights(type) ? load_whole(type, start, first)
                                                      : load_in_pair(type, start, first);
        vec *sum = &sums[cell.row][cell.across];
        *sum =
            add_product(*sum, vec_splat(weights[cell.row * DECODE_KEY_TILE]), value[cell.across]);
    }
}

INLINE void add_rest(vec sums[][WIDEST_TILE], int rows, const float *weights, vec value) {
    UNROLLED for (int row = 0; row < rows; row++) sums[row][0] =
        add_product(sums[row][0], vec_splat(weights[row * DECODE_KEY_TILE]), value);
}

/* Adds `vectors` vectors of columns over all the keys. One that `may_be_tail` comes alone. */
INLINE void value_step(lowtri_type type, int rows, int vectors, bool may_be_tail,
                       const struct row_product *product, int first_row, const float *weights,
                       int64_t column) {
    const struct slice cache = product->cache;
    const int64_t stride = product->stride;
    float *results = product->vectors + first_row * stride +
                     (may_be_tail ? min64(column, tail_column(cache.width)) : column);
    vec sums[DECODE_TILE_ROWS][WIDEST_TILE];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = vec_load(results + row * stride + v * LANES);
        }
    }

    const int64_t four_keys_bytes =
        bytes_in(type, (int64_t)QUANT_BLOCK * STEP_KEYS * vectors * LANES) / QUANT_BLOCK;
    const bool is_long =
        may_be_tail || (rows * vectors > 12 && four_keys_bytes > 5 * (int64_t)CACHE_LINE);
    const int turn_keys = is_long ? STEP_KEYS / 2 : STEP_KEYS;
    struct pacer pacer = start_pacing(product->ahead, (int64_t)turn_keys * rows * vectors * LANES,
                                      four_keys_bytes * turn_keys / STEP_KEYS);
    const int64_t within_block = is_quantised(type) && vectors < BLOCK_VECTORS
                                     ? column & (QUANT_BLOCK - vectors * LANES)
                                     : 0;
    int64_t key = 0, byte = bytes_in(type, column);
    do {
        take_turn(&pacer);
        KEEP_IN_LOOP(byte); /* or each vector gets an index of its own */
        UNROLLED for (int i = 0; i < turn_keys; i++, key++) {
            if (may_be_tail)
                add_rest(sums, rows, weights + key,
                         load_rest(type, cache.rows[key], column, cache.width));
            else
                add_value(sums, type, rows, vectors, weights + key, cache.rows[key] + byte,
                          within_block);
        }
    } while (key < cache.count);
    stop_pacing(&pacer);

    KEEP_IN_LOOP(results); /* or every sum's address is kept from above */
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
                         const struct row_product *product, const float *weights) {
    alignas(CACHE_LINE) float scaled[DECODE_TILE_ROWS * DECODE_KEY_TILE];
    const int vectors = (int)min64(tile_width(type, rows), BLOCK_VECTORS);
    for (int64_t column = 0; column < product->cache.width; column += QUANT_BLOCK) {
        scale_weights(scaled, weights, rows, product->cache, bytes_in(type, column));
        UNROLLED for (int first = 0; first < QUANT_BLOCK; first += vectors * LANES)
            value_step(type, rows, vectors, false, product, first_row, scaled, column + first);
    }
}

/* The products are then those of the true values, bit for bit. */
static void enlarge_weights(float *enlarged, const float *weights, int rows, int64_t count,
                            float factor) {
    for (int64_t first = 0; first < rows * DECODE_KEY_TILE; first += DECODE_KEY_TILE) {
        for (int64_t at = first; at < first + count; at += LANES)
            vec_store(enlarged + at, vec_load(weights + at) * factor);
    }
}

/* Twelve sums hide the latency of FMA, where eight only just match it. */
INLINE int value_width(lowtri_type type, int rows) {
    const bool takes_three = has_trait(type, FORMAT_FLOAT) && 3 * rows <= PANEL_SUMS;
    return (int)max64(tile_width(type, rows), takes_three ? 3 : 1);
}

INLINE void weigh_rows(int rows, int first_row, lowtri_type type,
                       const struct row_product *product) {
    const float *weights = product->scores + first_row * DECODE_KEY_TILE, *for_pairs = weights;
    if (scales_weights(type)) {
        weigh_blocks(rows, first_row, type, product, weights);
        return;
    }
    alignas(CACHE_LINE) float enlarged[DECODE_TILE_ROWS * DECODE_KEY_TILE];
    if (shortfall(type) != 1) {
        enlarge_weights(enlarged, weights, rows, product->cache.count, shortfall(type));
        for_pairs = enlarged;
    }
    const int64_t width = product->cache.width;
    const int widest = value_width(type, rows);
    int64_t column = 0;
    /* Two tiles of two vectors beat one of three and one of one. */
    for (; column + widest * LANES <= width && !(widest == 3 && column + 4 * LANES == width);
         column += widest * LANES)
        value_step(type, rows, widest, false, product, first_row, for_pairs, column);
    const bool may_leave_pairs = widest > 2 && step_vectors(type) <= 2;
    for (; may_leave_pairs && column + 2 * LANES <= width; column += 2 * LANES)
        value_step(type, rows, 2, false, product, first_row, for_pairs, column);
    for (; has_tail(type, column, width); column += LANES)
        value_step(type, rows, 1, true, product, first_row, weights, column);
}

INLINE void weigh_slice(lowtri_type type, const struct row_product *product){
    FOR_EACH_ROW_TILE(weigh_rows, product, most_rows(type, product), tallest_tile(type), type,
                      product)}

DEFINE_FOR_EACH_TYPE(row_values, weigh_slice)
