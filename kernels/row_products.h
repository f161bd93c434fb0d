/* The two products of decode. Lanes run along the head width, and K and V are widened as they are
 * loaded, straight from the cache. Nothing here knows of masks, pages or threads. */
#ifndef LOWTRI_KERNELS_ROW_PRODUCTS_H
#define LOWTRI_KERNELS_ROW_PRODUCTS_H

#include "kernels/int8_scores.h"
#include "kernels/job.h"
#include "kernels/lookahead.h"
#include "kernels/widen.h"

enum {
    STEP_KEYS = 4,    /* keys in the QK register tile */
    STEP_VECTORS = 4, /* vectors of value columns in the PV register tile */
};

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

/* Shares the last rows evenly between two register tiles: 5 as 3 and 2, not 4 and 1. */
INLINE int next_row_count(int remaining) {
    if (remaining <= DECODE_STEP_ROWS) return remaining;
    return remaining < 2 * DECODE_STEP_ROWS ? (remaining + 1) / 2 : DECODE_STEP_ROWS;
}

INLINE void multiply_key(vec sums[][STEP_KEYS], int rows, int key, const float *queries,
                         int64_t stride, vec loaded) {
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][key] = vec_fma(vec_load(queries + row * stride), loaded, sums[row][key]);
    }
}

INLINE void score_step(lowtri_type type, bool in_int8, int rows, const float *queries,
                       int64_t stride, const char *const *keys, int64_t width, float *scores) {
    const int count = vectors_per_load(type);
    vec sums[DECODE_STEP_ROWS][STEP_KEYS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int key = 0; key < STEP_KEYS; key++) sums[row][key] = vec_zero();
    }

    int64_t column = 0;
    for (; in_int8 && column < width; column += INT8_STEP_COLUMNS) {
        UNROLLED for (int offset = 0; offset < INT8_STEP_COLUMNS; offset += QUAD_COLUMNS) {
            UNROLLED for (int key = 0; key < STEP_KEYS; key++) {
                UNROLLED for (int row = 0; row < rows; row++) {
                    sums[row][key] =
                        multiply_quads(type, keys[key] + bytes_in(type, column), offset,
                                       queries + row * stride + column + offset, sums[row][key]);
                }
            }
        }
    }
    for (; !in_int8 && column + count * LANES <= width; column += count * LANES) {
        UNROLLED for (int offset = 0; offset < count * LANES; offset += LANES) {
            UNROLLED for (int key = 0; key < STEP_KEYS; key++) {
                vec loaded;
                load_vectors(type, keys[key] + bytes_in(type, column), offset, 1, &loaded);
                multiply_key(sums, rows, key, queries + column + offset, stride, loaded);
            }
        }
    }
    if (has_tail(type, column, width)) {
        UNROLLED for (int key = 0; key < STEP_KEYS; key++) {
            multiply_key(sums, rows, key, queries + column, stride,
                         load_tail(type, keys[key], column, width));
        }
    }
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
    vec sums[DECODE_STEP_ROWS][STEP_VECTORS];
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
    int64_t column = 0;
    UNROLLED for (int halvings = 0; halvings < 3; halvings++) {
        const int vectors = STEP_VECTORS >> halvings;
        if (vectors < min64(STEP_VECTORS, vectors_per_load(type))) continue;
        for (; column + vectors * LANES <= width; column += vectors * LANES)
            value_step(type, rows, vectors, false, product, first_row, column, ahead);
    }
    if (has_tail(type, column, width))
        value_step(type, rows, 1, true, product, first_row, column, ahead);
}

INLINE void specialise_rows(lowtri_type type, enum product_kind kind,
                            const struct row_product *product) {
    const int64_t passes =
        divide_up(product->row_count, DECODE_STEP_ROWS) *
        (kind == SCORES ? 1 : divide_up(product->cache.width, STEP_VECTORS * LANES));
    struct lookahead ahead =
        spread_rows(product->ahead, product->ahead ? product->cache.count : 0, product->ahead_bytes,
                    passes * product->cache.count / STEP_KEYS);
    for (int first = 0, rows = 0; first < product->row_count; first += rows) {
        rows = next_row_count(product->row_count - first);
        UNROLLED for (int constant = 1; constant <= DECODE_STEP_ROWS; constant++) {
            if (rows != constant) continue;
            if (kind == SCORES && HAS_INT8_DOT && is_quantised(type) && product->in_int8)
                score_loop(type, true, constant, product, first, &ahead);
            else if (kind == SCORES)
                score_loop(type, false, constant, product, first, &ahead);
            else
                value_loop(type, constant, product, first, &ahead);
        }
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
