/* The two products of decode. Lanes run along the head width, and K and V are widened as they are
 * loaded, straight from the cache. Nothing here knows of masks, pages or threads.
 */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_PRODUCTS_H
#define LOWTRI_KERNELS_STREAM_ENGINES_PRODUCTS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/formats.h"
#include "kernels/contract/variants.h"
#include "kernels/stream/engines/pacer.h"
#include "sizes.h"

enum {
    DECODE_KEY_TILE = 128,
    STEP_COLUMNS = QUANT_BLOCK, /* QK's innermost loop takes this many, and Q is padded to them */
    RUN_COLUMNS = 64,
    IN_RUNS = -1,
};

/* Some neighbouring keys of K or V, each a contiguous row. */
struct slice {
    lowtri_type type;
    int64_t width, count; /* the count is a multiple of four */
    const char *const *rows;
};

struct row_product {
    struct slice cache;
    int row_count;
    int register_rows; /* the most in a register tile */
    struct lookahead *ahead;
    float *vectors; /* Q, or the sums of PV */
    int64_t stride; /* between their rows, unless those are interleaved */
    float *scores;  /* [row][DECODE_KEY_TILE]: what QK writes, and PV reads as weights */
    float *panel;   /* for an engine that uses one: PANEL_ROWS floats for each column or key */
};

/* Places one row of Q, which has zeros up to a whole vector, times `scale`, as [step of
 * columns][row]. One pointer then reaches all that a register tile needs in a step. */
void interleave_query(float *queries, int row, int row_count, const float *query, float scale,
                      int64_t width) PER_SIMD(interleave_query);

/* A width that QK has straight code for, or else zero. Wider rows, such as 256, 512 and MLA's 576,
 * are IN_RUNS of straight code. The formats that take longest to widen gain from neither. */
INLINE int unrolled_width(lowtri_type type, int64_t width) {
    const bool has_code = OWN_THRESHOLDS.unrolls_widths &&
                          (has_trait(type, FORMAT_FLOAT) || has_trait(type, FORMAT_INT8));
    if (!has_code) return 0;
    if (width == 64 || width == 96 || width == 128) return (int)width;
    return width % RUN_COLUMNS == 0 ? IN_RUNS : 0;
}

/* scores[row][key] = vectors[row] . cache[key], for interleaved rows. */
void row_scores(const struct row_product *product) PER_SIMD(row_scores);

/* vectors[row] += the sum of scores[row][key] * cache[key] */
void row_values(const struct row_product *product) PER_SIMD(row_values);

#endif
