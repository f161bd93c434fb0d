/* The two products of decode. Lanes run along the head width, and K and V are widened as they are
 * loaded, straight from the cache. Nothing here knows of masks, pages or threads.
 */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_PRODUCTS_H
#define LOWTRI_KERNELS_STREAM_ENGINES_PRODUCTS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/formats.h"

enum { DECODE_KEY_TILE = 128 };

/* Some neighbouring keys of K or V, each a contiguous row. */
struct slice {
    lowtri_type type;
    int64_t width, count; /* the count is a multiple of four */
    const char *const *rows;
};

/* What to prefetch during a product: `bytes` from the start of each row. */
struct rows_ahead {
    const char *const *rows;
    int64_t count, bytes;
};

struct row_product {
    struct slice cache;
    int row_count;
    struct rows_ahead ahead;
    float *vectors; /* Q, or the sums of PV */
    int64_t stride; /* between their rows, unless those are interleaved */
    float *scores;  /* [row][DECODE_KEY_TILE]: what QK writes, and PV reads as weights */
    float *panel;   /* for an engine that uses one: PANEL_ROWS floats for each column or key */
};

/* Places one row of Q, which has zeros up to a whole vector, as [vector of columns][row]. One
 * pointer then reaches all the rows of a register tile. */
void interleave_query(float *queries, int row, int row_count, const float *query, int64_t width)
    PER_SIMD(interleave_query);

/* scores[row][key] = vectors[row] . cache[key], for interleaved rows. */
void row_scores(const struct row_product *product) PER_SIMD(row_scores);

/* vectors[row] += the sum of scores[row][key] * cache[key] */
void row_values(const struct row_product *product) PER_SIMD(row_values);

#endif
