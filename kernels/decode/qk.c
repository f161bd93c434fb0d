/* Decode's QK. Each pair of a query and a key is summed in a vector, and then across its lanes. */
#include "kernels/contract/algorithm.h"
#include "kernels/decode/register_tiles.h"
#if HAS_INT8_DOT
#include "kernels/decode/int8_query.h"
#endif

/* Adds one vector of columns. */
INLINE void multiply_columns(vec sums[][STEP_KEYS], lowtri_type type, int rows,
                             const float *queries, int64_t stride, const char *const *keys,
                             int first, int end, int64_t byte, int offset) {
    const int count = end - first;
    vec loaded[STEP_KEYS];
    UNROLLED for (int i = 0; i < rows * count; i++) {
        const struct cell cell = cell_at(i, rows, count);
        const int key = first + cell.across;
        if (cell.row == 0) load_vectors(type, keys[key] + byte, offset, 1, &loaded[key]);
        vec *sum = &sums[cell.row][key];
        *sum = vec_fma(vec_load(queries + cell.row * stride), loaded[key], *sum);
    }
}

/* For the keys of a step from `first` to `end`. Columns and bytes are counted apart, to spare a
 * division in each turn. */
INLINE void sum_over_width(vec sums[][STEP_KEYS], lowtri_type type, enum engine_id engine, int rows,
                           const float *queries, int64_t stride, const char *const *keys, int first,
                           int end, int64_t width) {
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int key = first; key < end; key++) sums[row][key] = vec_zero();
    }
    int64_t column = 0, byte = 0;
#if HAS_INT8_DOT
    for (; engine == ENGINE_INT8 && column < width; column += INT8_STEP_COLUMNS) {
        UNROLLED for (int offset = 0; offset < INT8_STEP_COLUMNS; offset += INT8_COLUMNS) {
            UNROLLED for (int key = first; key < end; key++) {
                UNROLLED for (int row = 0; row < rows; row++) {
                    sums[row][key] =
                        multiply_int8(type, keys[key] + byte, offset,
                                      queries + row * stride + column + offset, sums[row][key]);
                }
            }
        }
        byte += bytes_in(type, INT8_STEP_COLUMNS);
    }
#endif
    const int step = step_vectors(type) * LANES;
    for (; engine == ENGINE_F32 && column + step <= width; column += step) {
        UNROLLED for (int offset = 0; offset < step; offset += LANES) {
            multiply_columns(sums, type, rows, queries + column + offset, stride, keys, first, end,
                             byte, offset);
        }
        byte += bytes_in(type, step);
    }
    if (has_tail(type, column, width)) {
        UNROLLED for (int key = first; key < end; key++) {
            const vec tail = load_tail(type, keys[key], width);
            UNROLLED for (int row = 0; row < rows; row++) {
                const vec query = vec_load(queries + row * stride + tail_column(width));
                sums[row][key] = vec_fma(query, tail, sums[row][key]);
            }
        }
    }
}

INLINE void score_step(lowtri_type type, enum engine_id engine, int rows, const float *queries,
                       int64_t stride, const char *const *keys, int64_t width, float *scores) {
    const int at_once = tile_width(type, rows);
    vec sums[DECODE_TILE_ROWS][STEP_KEYS];
    UNROLLED for (int key = 0; key < STEP_KEYS; key += at_once)
        sum_over_width(sums, type, engine, rows, queries, stride, keys, key, key + at_once, width);
    UNROLLED for (int row = 0; row < rows; row++) {
        vec_store_sums(scores + row * DECODE_KEY_TILE, sums[row]);
    }
}

INLINE void score_rows(int rows, int first_row, lowtri_type type, const struct row_product *product,
                       enum engine_id engine, struct prefetcher *ahead) {
    const struct slice cache = product->cache;
    const int64_t stride = product->stride;
    const float *queries = product->vectors + first_row * stride;
    float *scores = product->scores + first_row * DECODE_KEY_TILE;
    for (int64_t key = 0; key < cache.count; key += STEP_KEYS) {
        prefetch_some(ahead);
        score_step(type, engine, rows, queries, stride, cache.rows + key, cache.width,
                   scores + key);
    }
}

INLINE void score_slice(lowtri_type type, enum engine_id engine,
                        const struct row_product *product) {
    if (engine == ENGINE_INT8 && !has_trait(type, FORMAT_INT8)) return;
    struct prefetcher ahead = prefetch_during(type, product, 1);
    FOR_EACH_ROW_TILE(score_rows, product->row_count, tallest_tile(type), type, product, engine,
                      &ahead)
}

void row_scores(const struct row_product *product) {
    SPECIALISE_BY_TYPE(score_slice, product->cache.type, ENGINE_F32, product);
}

#if HAS_INT8_DOT
void int8_row_scores(const struct row_product *product) {
    SPECIALISE_BY_TYPE(score_slice, product->cache.type, ENGINE_INT8, product);
}
#endif
