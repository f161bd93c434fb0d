/* The two products of decode. Lanes run along the head width, and K and V are widened as they are
 * loaded, straight from the cache. Nothing here knows of masks, pages or threads. */
#ifndef LOWTRI_KERNELS_ROW_PRODUCTS_H
#define LOWTRI_KERNELS_ROW_PRODUCTS_H

#include "kernels/kv_rows.h"
#include "kernels/widen.h"

enum {
    STEP_KEYS = 4,    /* keys in the QK register tile */
    STEP_VECTORS = 4, /* vectors of value columns in the PV register tile */
};

/* One tile of K or V. */
struct listed_rows {
    lowtri_type type;
    int64_t width, count;
    const char *const *rows;
    const char *const *ahead; /* what to prefetch while reading each row */
};

struct row_product {
    struct listed_rows cache;
    int row_count;
    float *vectors;       /* Q, or the running output */
    int64_t stride;       /* between their rows */
    float *scores;        /* [row][DECODE_TILE_KEYS]: what QK writes, and PV reads as weights */
    const float *rescale; /* PV: [row], applied to the old results */
};

/* Shares rows evenly among the fewest register tiles: 5 as 3 and 2, not 4 and 1. */
INLINE int next_row_count(int remaining) {
    return (int)divide_up(remaining, divide_up(remaining, DECODE_STEP_ROWS));
}

INLINE void multiply_key(vec sums[][STEP_KEYS], int rows, int key, const float *queries,
                         int64_t stride, vec loaded) {
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][key] = vec_fma(vec_load(queries + row * stride), loaded, sums[row][key]);
    }
}

INLINE void score_step(lowtri_type type, int rows, const float *queries, int64_t stride,
                       const char *const *keys, int64_t width, float *scores) {
    const int count = vectors_per_load(type);
    vec sums[DECODE_STEP_ROWS][STEP_KEYS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int key = 0; key < STEP_KEYS; key++) sums[row][key] = vec_zero();
    }

    int64_t column = 0;
    for (; column + count * LANES <= width; column += count * LANES) {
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

INLINE void score_loop(lowtri_type type, int rows, const struct row_product *product,
                       int first_row) {
    const struct listed_rows cache = product->cache;
    const int64_t stride = product->stride;
    const float *queries = product->vectors + first_row * stride;
    float *scores = product->scores + first_row * DECODE_TILE_KEYS;
    const int64_t row_bytes = first_row == 0 ? bytes_in(type, cache.width) : 0;
    for (int64_t key = 0; key < cache.count; key += STEP_KEYS) {
        for (int64_t byte = 0; byte < row_bytes; byte += CACHE_LINE) {
            UNROLLED for (int i = 0; i < STEP_KEYS; i++)
                prefetch_bytes(cache.ahead[key + i] + byte, 1);
        }
        score_step(type, rows, queries, stride, cache.rows + key, cache.width, scores + key);
    }
}

/* Adds `vectors` vectors of columns, or under `tail` the last few columns, over the whole tile. */
INLINE void value_step(lowtri_type type, int rows, int vectors, bool tail,
                       const struct row_product *product, int first_row, int64_t column) {
    const struct listed_rows cache = product->cache;
    const char *const *ahead = first_row == 0 ? cache.ahead : cache.rows;
    const float *weights = product->scores + first_row * DECODE_TILE_KEYS;
    vec sums[DECODE_STEP_ROWS][STEP_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = vec_zero();
    }

    int64_t key = 0;
    do {
        prefetch_bytes(ahead[key] + bytes_in(type, column),
                       max64(1, bytes_in(type, vectors * LANES)));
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
    } while (++key < cache.count);

    UNROLLED for (int row = 0; row < rows; row++) {
        const vec rescale = vec_splat(product->rescale[first_row + row]);
        float *results = product->vectors + (first_row + row) * product->stride + column;
        UNROLLED for (int v = 0; v < vectors; v++) {
            float *address = results + v * LANES;
            vec_store(address, vec_fma(vec_load(address), rescale, sums[row][v]));
        }
    }
}

INLINE void value_loop(lowtri_type type, int rows, const struct row_product *product,
                       int first_row) {
    const int64_t width = product->cache.width;
    int64_t column = 0;
    UNROLLED for (int vectors = STEP_VECTORS; vectors > 0; vectors /= 2) {
        if (vectors < min64(STEP_VECTORS, vectors_per_load(type))) continue;
        for (; column + vectors * LANES <= width; column += vectors * LANES)
            value_step(type, rows, vectors, false, product, first_row, column);
    }
    if (has_tail(type, column, width)) value_step(type, rows, 1, true, product, first_row, column);
}

INLINE void specialise_rows(lowtri_type type, bool scores, const struct row_product *product) {
    for (int first = 0, rows = 0; first < product->row_count; first += rows) {
        rows = next_row_count(product->row_count - first);
        UNROLLED for (int constant = 1; constant <= DECODE_STEP_ROWS; constant++) {
            if (rows != constant) continue;
            if (scores)
                score_loop(type, constant, product, first);
            else
                value_loop(type, constant, product, first);
        }
    }
}

/* scores[row][key] = vectors[row] . cache[key], for a multiple of STEP_KEYS keys. */
NOINLINE void row_scores(const struct row_product *product){
    SPECIALISE_BY_TYPE(specialise_rows, product->cache.type, true, product)}

/* vectors[row] = vectors[row] * rescale[row] + the sum of scores[row][key] * cache[key]. */
NOINLINE void row_values(const struct row_product *product) {
    SPECIALISE_BY_TYPE(specialise_rows, product->cache.type, false, product)
}

#endif
