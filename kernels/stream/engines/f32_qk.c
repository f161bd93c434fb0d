/* Decode's QK. Each pair of a query and a key is summed in a vector, and then across its lanes. */
#include "kernels/stream/engines/register_tiles.h"

/* Some rows of Q against some keys. */
struct dot_tile {
    int rows, key_count;
    const float *queries; /* at the columns to multiply next */
    int64_t stride;       /* from there to the next vector of columns */
    const char *const *keys;
};

/* Adds one vector of columns. */
INLINE void multiply_columns(vec sums[][STEP_KEYS], lowtri_type type, struct dot_tile tile,
                             int64_t byte, int offset) {
    vec loaded[STEP_KEYS];
    UNROLLED for (int i = 0; i < tile.rows * tile.key_count; i++) {
        const struct cell cell = cell_at(i, tile.rows, tile.key_count);
        const int row = cell.row, key = cell.across;
        if (row == 0) load_vectors(type, tile.keys[key] + byte, offset, 1, &loaded[key]);
        const vec query = vec_load(tile.queries + row * LANES);
        sums[row][key] = vec_fma(query, loaded[key], sums[row][key]);
    }
}

/* Columns and bytes are counted apart, to spare a division in each turn. */
INLINE void sum_over_width(vec sums[][STEP_KEYS], lowtri_type type, struct dot_tile tile,
                           int64_t width) {
    UNROLLED for (int row = 0; row < tile.rows; row++) {
        UNROLLED for (int key = 0; key < tile.key_count; key++) sums[row][key] = vec_zero();
    }
    int64_t column = 0, byte = 0;
    const int step = step_vectors(type) * LANES;
    for (; column + step <= width; column += step) {
        UNROLLED for (int offset = 0; offset < step; offset += LANES) {
            multiply_columns(sums, type, tile, byte, offset);
            tile.queries += tile.stride;
        }
        byte += bytes_in(type, step);
    }
    if (!has_tail(type, column, width)) return;
    UNROLLED for (int key = 0; key < tile.key_count; key++) {
        const vec tail = load_tail(type, tile.keys[key], width);
        UNROLLED for (int row = 0; row < tile.rows; row++) {
            const vec query = vec_load(tile.queries + row * LANES);
            sums[row][key] = vec_fma(query, tail, sums[row][key]);
        }
    }
}

/* Narrow tiles leave their sums in memory until there are STEP_KEYS to add across at once. */
INLINE void score_rows(int rows, int first_row, lowtri_type type, const struct row_product *product,
                       struct prefetcher *ahead) {
    const struct slice cache = product->cache;
    const int at_once = tile_width(type, rows);
    struct dot_tile tile = {rows, at_once, product->vectors + first_row * LANES,
                            (int64_t)product->row_count * LANES, cache.rows};
    float *scores = product->scores + first_row * DECODE_KEY_TILE;
    vec sums[DECODE_TILE_ROWS][STEP_KEYS], waiting[DECODE_TILE_ROWS][STEP_KEYS];
    for (int64_t first = 0; first < cache.count; first += at_once, tile.keys += at_once) {
        prefetch_some(ahead, INTO_L2);
        sum_over_width(sums, type, tile, cache.width);
        const int64_t place = at_once == STEP_KEYS ? 0 : first & (STEP_KEYS - 1);
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int key = 0; key < at_once; key++) waiting[row][place + key] =
                sums[row][key];
        }
        if (place + at_once < STEP_KEYS) continue;
        UNROLLED for (int row = 0; row < rows; row++)
            vec_store_sums(scores + row * DECODE_KEY_TILE + first - place, waiting[row]);
    }
}

INLINE void score_slice(lowtri_type type, const struct row_product *product) {
    struct prefetcher ahead = prefetch_during(type, product, STEP_KEYS);
    FOR_EACH_ROW_TILE(score_rows, product->row_count, tallest_tile(type), type, product, &ahead)
}

void interleave_query(float *queries, int row, int row_count, const float *query, int64_t width) {
    for (int64_t column = 0; column < width; column += LANES) {
        vec_store(queries + column * row_count + row * LANES,
                  vec_load(query + min64(column, tail_column(width))));
    }
}

void row_scores(const struct row_product *product) {
    SPECIALISE_BY_TYPE(score_slice, product->cache.type, product);
}
