/* The two products of decode. Lanes run along the head width, and K and V are widened as they are
 * loaded, straight from the cache. Nothing here knows of masks, pages or threads. */
#ifndef LOWTRI_KERNELS_ROW_PRODUCTS_H
#define LOWTRI_KERNELS_ROW_PRODUCTS_H

#include "kernels/contract/job.h"
#include "kernels/int8_scores.h"
#include "kernels/lookahead.h"
#include "kernels/widen.h"

enum {
    STEP_KEYS = 4,    /* keys in the QK register tile */
    STEP_VECTORS = 4, /* vectors of value columns in the PV register tile */
    TALL_ROWS = 4,    /* rows in either, for types that are slow to widen */
};

_Static_assert((int)DECODE_STEP_ROWS <= TALL_ROWS && TALL_ROWS <= 2 * DECODE_STEP_ROWS,
               "a tall tile must fit the registers at half its width");

/* Some neighbouring keys of K or V. */
struct listed_rows {
    lowtri_type type;
    int64_t width, count;
    const char *const *rows;
};

struct row_product {
    struct listed_rows cache;
    int row_count;
    bool in_int8;             /* QK: `vectors` went through quantise_query */
    const char *const *ahead; /* as many rows again, to prefetch meanwhile; may be NULL */
    int64_t ahead_bytes;
    float *vectors; /* Q, or the sums of PV */
    int64_t stride; /* between their rows */
    float *scores;  /* [row][DECODE_TILE_KEYS]: what QK writes, and PV reads as weights */
};

/* Each register tile widens K or V anew, so the types that pay most for that get the tallest. */
INLINE int step_rows(lowtri_type type) {
    return is_quantised(type) || type == LOWTRI_FP8 ? TALL_ROWS : DECODE_STEP_ROWS;
}

/* A tile with more rows than the ISA has registers for is half as wide. */
INLINE int fitting_width(int rows, int full_width) {
    return rows > DECODE_STEP_ROWS ? full_width / 2 : full_width;
}

/* Shares the last rows evenly between two register tiles: 5 as 3 and 2, not 4 and 1. */
INLINE int next_row_count(int remaining, int most) {
    if (remaining <= most) return remaining;
    return remaining < 2 * most ? (remaining + 1) / 2 : most;
}

INLINE void multiply_key(vec sums[][STEP_KEYS], int rows, int key, const float *queries,
                         int64_t stride, vec loaded) {
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][key] = vec_fma(vec_load(queries + row * stride), loaded, sums[row][key]);
    }
}

/* For the keys of a step from `first` to `end`. */
INLINE void sum_over_width(vec sums[][STEP_KEYS], lowtri_type type, bool in_int8, int rows,
                           const float *queries, int64_t stride, const char *const *keys, int first,
                           int end, int64_t width) {
    const int count = vectors_per_load(type);
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int key = first; key < end; key++) sums[row][key] = vec_zero();
    }

    int64_t column = 0, byte = 0; /* counted apart, to spare a division in each turn */
    for (; in_int8 && column < width; column += INT8_STEP_COLUMNS) {
        UNROLLED for (int offset = 0; offset < INT8_STEP_COLUMNS; offset += QUAD_COLUMNS) {
            UNROLLED for (int key = first; key < end; key++) {
                UNROLLED for (int row = 0; row < rows; row++) {
                    sums[row][key] =
                        multiply_quads(type, keys[key] + byte, offset,
                                       queries + row * stride + column + offset, sums[row][key]);
                }
            }
        }
        byte += bytes_in(type, INT8_STEP_COLUMNS);
    }
    for (; !in_int8 && column + count * LANES <= width; column += count * LANES) {
        UNROLLED for (int offset = 0; offset < count * LANES; offset += LANES) {
            UNROLLED for (int key = first; key < end; key++) {
                vec loaded;
                load_vectors(type, keys[key] + byte, offset, 1, &loaded);
                multiply_key(sums, rows, key, queries + column + offset, stride, loaded);
            }
        }
        byte += bytes_in(type, count * LANES);
    }
    if (has_tail(type, column, width)) {
        UNROLLED for (int key = first; key < end; key++) {
            multiply_key(sums, rows, key, queries + column, stride,
                         load_tail(type, keys[key], column, width));
        }
    }
}

INLINE void score_step(lowtri_type type, bool in_int8, int rows, const float *queries,
                       int64_t stride, const char *const *keys, int64_t width, float *scores) {
    const int at_once = fitting_width(rows, STEP_KEYS);
    vec sums[TALL_ROWS][STEP_KEYS];
    sum_over_width(sums, type, in_int8, rows, queries, stride, keys, 0, at_once, width);
    if (at_once < STEP_KEYS)
        sum_over_width(sums, type, in_int8, rows, queries, stride, keys, at_once, STEP_KEYS, width);
    UNROLLED for (int row = 0; row < rows; row++) {
        vec_store_sums(scores + row * DECODE_TILE_KEYS, sums[row]);
    }
}

INLINE void score_loop(lowtri_type type, bool in_int8, int rows, const struct row_product *product,
                       int first_row, struct lookahead *ahead) {
    const struct listed_rows cache = product->cache;
    const int64_t stride = product->stride;
    const float *queries = product->vectors + first_row * stride;
    float *scores = product->scores + first_row * DECODE_TILE_KEYS;
    for (int64_t key = 0; key < cache.count; key += STEP_KEYS) {
        prefetch_some(ahead);
        score_step(type, in_int8, rows, queries, stride, cache.rows + key, cache.width,
                   scores + key);
    }
}

/* Adds `vectors` vectors of columns, or under `tail` the last few columns, over all the keys. */
INLINE void value_step(lowtri_type type, int rows, int vectors, bool tail,
                       const struct row_product *product, int first_row, int64_t column,
                       struct lookahead *ahead) {
    const struct listed_rows cache = product->cache;
    const float *weights = product->scores + first_row * DECODE_TILE_KEYS;
    const int64_t stride = product->stride;
    float *results = product->vectors + first_row * stride + column;
    vec sums[TALL_ROWS][STEP_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] =
            vec_load(results + row * stride + v * LANES);
    }

    int64_t key = 0;
    do {
        prefetch_some(ahead);
        UNROLLED for (int i = 0; i < STEP_KEYS; i++, key++) {
            vec loaded[STEP_VECTORS];
            if (tail)
                loaded[0] = load_tail(type, cache.rows[key], column, cache.width);
            else
                load_vectors(type, cache.rows[key], column, vectors, loaded);
            UNROLLED for (int v = 0; v < vectors; v++) {
                UNROLLED for (int row = 0; row < rows; row++) {
                    const vec weight = vec_splat(weights[row * DECODE_TILE_KEYS + key]);
                    sums[row][v] = vec_fma(weight, loaded[v], sums[row][v]);
                }
            }
        }
    } while (key < cache.count);

    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            vec_store(results + row * stride + v * LANES, sums[row][v]);
    }
}

INLINE void value_loop(lowtri_type type, int rows, const struct row_product *product, int first_row,
                       struct lookahead *ahead) {
    const int64_t width = product->cache.width;
    const int widest = fitting_width(rows, STEP_VECTORS);
    int64_t column = 0;
    UNROLLED for (int halvings = 0; halvings < 3; halvings++) {
        const int vectors = widest >> halvings;
        if (vectors < min64(widest, vectors_per_load(type))) continue;
        for (; column + vectors * LANES <= width; column += vectors * LANES)
            value_step(type, rows, vectors, false, product, first_row, column, ahead);
    }
    if (has_tail(type, column, width))
        value_step(type, rows, 1, true, product, first_row, column, ahead);
}

INLINE void multiply_rows(lowtri_type type, enum product_kind kind, int rows,
                          const struct row_product *product, int first_row,
                          struct lookahead *ahead) {
    if (kind == VALUES)
        value_loop(type, rows, product, first_row, ahead);
    else if (HAS_INT8_DOT && is_quantised(type) && product->in_int8)
        score_loop(type, true, rows, product, first_row, ahead);
    else
        score_loop(type, false, rows, product, first_row, ahead);
}

INLINE void specialise_rows(lowtri_type type, enum product_kind kind,
                            const struct row_product *product) {
    const int64_t passes =
        divide_up(product->row_count, step_rows(type)) *
        (kind == SCORES ? 1 : divide_up(product->cache.width, STEP_VECTORS * LANES));
    struct lookahead ahead =
        spread_rows(product->ahead, product->ahead ? product->cache.count : 0, product->ahead_bytes,
                    passes * product->cache.count / STEP_KEYS);
    for (int first = 0, rows = 0; first < product->row_count; first += rows) {
        rows = next_row_count(product->row_count - first, step_rows(type));
        if (rows == 1)
            multiply_rows(type, kind, 1, product, first, &ahead);
        else if (rows == 2 || step_rows(type) == 2)
            multiply_rows(type, kind, 2, product, first, &ahead);
        else if (rows == 3)
            multiply_rows(type, kind, 3, product, first, &ahead);
        else
            multiply_rows(type, kind, TALL_ROWS, product, first, &ahead);
    }
}

/* scores[row][key] = vectors[row] . cache[key], for a multiple of STEP_KEYS keys. */
NOINLINE void row_scores(const struct row_product *product){
    SPECIALISE_BY_TYPE(specialise_rows, product->cache.type, SCORES, product)}

/* vectors[row] += the sum of scores[row][key] * cache[key]. */
NOINLINE void row_values(const struct row_product *product) {
    SPECIALISE_BY_TYPE(specialise_rows, product->cache.type, VALUES, product)
}

#endif
