/* The engine of reproducible steps. It has the bits of few rows' products, and so of prefill's, but
 * spares a handful of rows the trip through a panel. */
#include "halves.h"
#include "kernels/stream/decode.h"
#include "kernels/stream/engines/panel.h"
#include "kernels/stream/engines/register_tiles.h"

/* Two squares of keys take turns, so that their chains of FMAs overlap. */
enum { MOST_ROWS = 4, SQUARES = 2, TURN_KEYS = SQUARES * LANES };

/* Adds LANES columns of LANES keys, one column after another. */
INLINE void multiply_square(vec *sums, lowtri_type type, int rows, const float *queries,
                            int64_t stride, const char *const *keys, int64_t column) {
    /* Or the compiler shares the broadcasts between the squares, and spills them all. */
    KEEP_IN_LOOP(queries);
    KEEP_IN_LOOP(keys);
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) load_vectors(type, keys[i], column, 1, &square[i]);
    vec_transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        UNROLLED for (int row = 0; row < rows; row++) sums[row] =
            vec_fma(square[i], vec_splat(queries[row * stride + i]), sums[row]);
    }
}

/* Adds LANES columns of both squares. */
INLINE void multiply_squares(vec sums[SQUARES][MOST_ROWS], lowtri_type type, int rows,
                             const float *queries, int64_t stride,
                             const char *const *const keys[SQUARES], int64_t column) {
#if TRANSPOSES_HALVES
    if (unit_bytes(type) == 2) {
        vec_u32 columns[LANES];
        transpose_halves(columns, keys[0], keys[1], bytes_in(type, column));
        __asm__("" : "+m"(columns)); /* widening from memory needs no shuffle */
        UNROLLED for (int i = 0; i < LANES; i++) {
            vec widened[SQUARES];
            load_vectors(type, (const char *)&columns[i], 0, SQUARES, widened);
            UNROLLED for (int row = 0; row < rows; row++) {
                const vec query = vec_splat(queries[row * stride + i]);
                UNROLLED for (int square = 0; square < SQUARES; square++) sums[square][row] =
                    vec_fma(widened[square], query, sums[square][row]);
            }
        }
        return;
    }
#endif
    UNROLLED for (int i = 0; i < SQUARES; i++)
        multiply_square(sums[i], type, rows, queries, stride, keys[i], column);
}

INLINE void score_rows(int rows, int first_row, lowtri_type type,
                       const struct row_product *product) {
    const struct slice cache = product->cache;
    const int64_t stride = product->stride;
    const float *queries = product->vectors + first_row * stride;
    float *scores = product->scores + first_row * DECODE_KEY_TILE;
    for (int64_t key = 0; key < cache.count; key += TURN_KEYS) {
        /* A last square that is alone is done twice. */
        const int64_t firsts[SQUARES] = {key, min64(key + LANES, cache.count - LANES)};
        const char *const *const keys[SQUARES] = {cache.rows + firsts[0], cache.rows + firsts[1]};
        vec sums[SQUARES][MOST_ROWS] = {0};
        for (int64_t column = 0; column < cache.width; column += LANES) {
            catch_up(product->ahead, (int64_t)rows * LANES * min64(TURN_KEYS, cache.count - key));
            multiply_squares(sums, type, rows, queries + column, stride, keys, column);
        }
        UNROLLED for (int i = 0; i < SQUARES; i++) {
            UNROLLED for (int row = 0; row < rows; row++)
                vec_store(scores + row * DECODE_KEY_TILE + firsts[i], sums[i][row]);
        }
    }
}

INLINE void score_slice(lowtri_type type, const struct row_product *product) {
    FOR_EACH_ROW_TILE(score_rows, product, MOST_ROWS, MOST_ROWS, type, product)
}

static void ordered_scores(const struct row_product *product) {
    if (product->row_count > MOST_ROWS || is_quantised(product->cache.type))
        panel_scores(product);
    else
        SPECIALISE_AMONG(FOR_EACH_ELEMENT_FORMAT, score_slice, product->cache.type, product);
}

const struct decode_engine ordered_stream = {
    .name = "ordered",
    .id = ENGINE_F32,
    .uses_panel = true,
    .scores = ordered_scores,
    .values = ordered_values,
};
