/* Decode's QK. Each pair of a query and a key is summed in a vector, and then across its lanes. */
#include "kernels/stream/engines/register_tiles.h"

enum { MOST_TURN_BYTES = 288 };

/* Some rows of Q against some keys. It holds no array, which would keep clang from seeing that the
 * counts are constants. */
struct dot_tile {
    int rows, key_count;
    const float *queries; /* at the step to multiply next */
    int64_t stride;       /* from there to the one after */
    const char *const *keys;
};

/* The first product of a sum spares clearing it. */
INLINE void add_cell(vec *sums, const struct dot_tile *tile, struct cell cell, int64_t offset,
                     vec columns, bool is_first) {
    const vec query = vec_load(tile->queries + cell.row * STEP_COLUMNS + offset);
    vec *sum = &sums[cell.row * tile->key_count + cell.across];
    *sum = is_first ? query * columns : add_product(*sum, query, columns);
}

/* A key's vector is loaded when its first row needs it, or the fullest tiles would spill. */
INLINE void multiply_step(vec *sums, lowtri_type type, struct dot_tile *tile, int64_t byte,
                          bool is_first) {
    UNROLLED for (int offset = 0; offset < STEP_COLUMNS; offset += LANES) {
        vec columns[WIDEST_TILE];
        UNROLLED for (int i = 0; i < tile->rows * tile->key_count; i++) {
            const struct cell cell = cell_at(i, tile->rows, tile->key_count);
            if (cell.row == 0)
                columns[cell.across] = load_in_pair(type, tile->keys[cell.across] + byte, offset);
            add_cell(sums, tile, cell, offset, columns[cell.across], is_first && offset == 0);
        }
    }
    tile->queries += tile->stride;
    KEEP_IN_LOOP(tile->queries);
}

/* Narrow steps share a turn of prefetching, which then has several lines to fetch. */
INLINE int steps_in_turn(lowtri_type type, int key_count, int constant_width) {
    const int steps = constant_width / STEP_COLUMNS;
    const int most = (int)(MOST_TURN_BYTES / (key_count * bytes_in(type, STEP_COLUMNS)));
    return steps && steps <= most ? steps : steps == 4 && most >= 2 ? 2 : 1;
}

/* With a constant width, the steps run straight through. Each load then has a constant stride,
 * which the CPU prefetches along. */
INLINE void sum_straight(vec *sums, lowtri_type type, struct dot_tile *tile, int width,
                         int64_t byte, bool is_first, struct pacer *pacer) {
    UNROLLED for (int step = 0; step < width / STEP_COLUMNS; step++) {
        if (step % steps_in_turn(type, tile->key_count, width) == 0) take_turn(pacer);
        multiply_step(sums, type, tile, byte + step * bytes_in(type, STEP_COLUMNS),
                      is_first && step == 0);
    }
}

INLINE void sum_runs(vec *sums, lowtri_type type, struct dot_tile *tile, int64_t width,
                     struct pacer *pacer) {
    const int64_t end = bytes_in(type, width);
    UNROLLED for (int i = 0; i < tile->rows * tile->key_count; i++) sums[i] = vec_zero();
    for (int64_t byte = 0; byte < end; byte += bytes_in(type, RUN_COLUMNS)) {
        KEEP_IN_LOOP(byte);
        sum_straight(sums, type, tile, RUN_COLUMNS, byte, false, pacer);
    }
}

INLINE void sum_whole_steps(vec *sums, lowtri_type type, struct dot_tile *tile, int64_t width,
                            struct pacer *pacer) {
    const int64_t end = bytes_in(type, width & -STEP_COLUMNS);
    UNROLLED for (int i = 0; i < tile->rows * tile->key_count; i++) sums[i] = vec_zero();
    for (int64_t byte = 0; byte < end; byte += bytes_in(type, STEP_COLUMNS)) {
        KEEP_IN_LOOP(byte); /* one index then serves all the keys */
        take_turn(pacer);
        multiply_step(sums, type, tile, byte, false);
    }
}

INLINE void sum_last_columns(vec *sums, lowtri_type type, const struct dot_tile *tile,
                             int64_t width) {
    for (int64_t column = width & -STEP_COLUMNS; has_tail(type, column, width); column += LANES) {
        UNROLLED for (int key = 0; key < tile->key_count; key++) {
            const vec columns = load_rest(type, tile->keys[key], column, width) / shortfall(type);
            UNROLLED for (int row = 0; row < tile->rows; row++) add_cell(
                sums, tile, (struct cell){row, key}, column & (STEP_COLUMNS - 1), columns, false);
        }
    }
}

/* Sums are added across their lanes four at a time, whichever rows they are of. */
INLINE void store_scores(float *scores, const vec *sums, int rows, int key_count, float factor) {
    const int count = rows * key_count, rows_of_four = 4 / key_count;
    UNROLLED for (int row = 0; row < rows; row += rows_of_four) {
        vec four[4];
        float totals[4];
        UNROLLED for (int i = 0; i < 4; i++) four[i] = sums[min64(row * key_count + i, count - 1)];
        vec_store_sums(totals, four);
        UNROLLED for (int i = 0; factor != 1 && i < 4; i++) totals[i] *= factor;
        UNROLLED for (int i = 0; i < min64(rows_of_four, rows - row); i++)
            memcpy(scores + (row + i) * DECODE_KEY_TILE, totals + i * key_count,
                   (size_t)key_count * sizeof(float));
    }
}

/* `constant_width` is what unrolled_width says of the slice. */
INLINE void score_rows(int rows, int first_row, lowtri_type type, int constant_width,
                       const struct row_product *product) {
    const struct slice cache = product->cache;
    const int at_once = tile_width(type, rows);
    const float *queries = product->vectors + first_row * STEP_COLUMNS;
    float *scores = product->scores + first_row * DECODE_KEY_TILE;
    const int straight_width = constant_width == IN_RUNS ? RUN_COLUMNS : constant_width;
    const int64_t turn_columns =
        (int64_t)steps_in_turn(type, at_once, straight_width) * STEP_COLUMNS;
    struct pacer pacer = start_pacing(product->ahead, turn_columns * rows * at_once,
                                      at_once * bytes_in(type, turn_columns));
    const char *keys[WIDEST_TILE];
    struct dot_tile tile = {rows, at_once, .stride = (int64_t)product->row_count * STEP_COLUMNS,
                            .keys = keys};
    for (int64_t first = 0; first < cache.count; first += at_once) {
        vec sums[DECODE_TILE_ROWS * WIDEST_TILE];
        UNROLLED for (int key = 0; key < at_once; key++) keys[key] = cache.rows[first + key];
        tile.queries = queries;
        if (constant_width == IN_RUNS) {
            sum_runs(sums, type, &tile, cache.width, &pacer);
        } else if (constant_width) {
            sum_straight(sums, type, &tile, constant_width, 0, true, &pacer);
        } else {
            sum_whole_steps(sums, type, &tile, cache.width, &pacer);
            sum_last_columns(sums, type, &tile, cache.width);
        }
        store_scores(scores + first, sums, rows, at_once, shortfall(type));
    }
    stop_pacing(&pacer);
}

INLINE void score_width(lowtri_type type, int constant_width, const struct row_product *product){
    FOR_EACH_ROW_TILE(score_rows, product, most_rows(type, product), tallest_tile(type), type,
                      constant_width, product)}

INLINE void score_slice(lowtri_type type, const struct row_product *product) {
    switch (unrolled_width(type, product->cache.width)) {
    case 64: score_width(type, 64, product); break;
    case 96: score_width(type, 96, product); break;
    case 128: score_width(type, 128, product); break;
    case IN_RUNS: score_width(type, IN_RUNS, product); break;
    default: score_width(type, 0, product); break;
    }
}

DEFINE_FOR_EACH_TYPE(row_scores, score_slice)

void interleave_query(float *queries, int row, int row_count, const float *query, float scale,
                      int64_t width) {
    for (int64_t column = 0; column < width; column += LANES) {
        const int64_t offset = column & (STEP_COLUMNS - 1);
        vec_store(queries + (column - offset) * row_count + row * STEP_COLUMNS + offset,
                  vec_load(query + min64(column, tail_column(width))) * scale);
    }
}
