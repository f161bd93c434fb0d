/* The two matrix products of prefill, as loops over the ISA's register tile.
 *
 * A panel holds PANEL_ROWS query rows along the lanes: element [i][row] is at i * PANEL_ROWS + row.
 * Nothing here knows of masks, pages or threads. */
#ifndef LOWTRI_KERNELS_PANEL_PRODUCTS_H
#define LOWTRI_KERNELS_PANEL_PRODUCTS_H

#include "kernels/lookahead.h"
#include "vec.h"

enum {
    PANEL_GRAIN = 4, /* keys, value columns and QK steps all come in multiples of this */
    MAX_ITEMS = 8,   /* more would run QK out of pointer registers */
};

enum { LOOKAHEADS = 2 };

struct product {
    const float *panel; /* [depth][row] */
    const float *words; /* K as [item][depth], or V as [depth][item] */
    int64_t stride;     /* between the rows of `words` */
    int64_t item_count, depth;
    float *results;               /* [item][row] */
    const float *rescale;         /* PV: [row], applied to the old results */
    float scale;                  /* QK under `pairs`: Q could not take it without rounding */
    float *tops;                  /* QK: [row], raised to the highest result */
    struct lookahead *lookaheads; /* [LOOKAHEADS] */
};

INLINE int items_per_step(int vectors) {
    const int room = PANEL_SUMS / vectors;
    return room >= MAX_ITEMS ? MAX_ITEMS : room >= 6 ? 6 : PANEL_GRAIN;
}

/* Each tile is summed from zero and then added: one long chain would have 4 times the error. */
INLINE void product_step(enum product_kind kind, int items, int vectors, bool pairs,
                         const struct product *product, int64_t first) {
    vec sums[MAX_ITEMS][PANEL_VECTORS];
    UNROLLED for (int item = 0; item < items; item++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[item][v] = vec_zero();
    }
    if (kind == SCORES)
        multiply_keys(sums, items, vectors, pairs, product->panel,
                      product->words + first * product->stride, product->stride, product->depth);
    else
        multiply_values(sums, items, vectors, pairs, product->panel, product->words + first,
                        product->stride, product->depth);

    float *results = product->results + first * PANEL_ROWS, *tops = product->tops;
    const float *rescale = product->rescale;
    const float scale = product->scale;
    UNROLLED for (int v = 0; v < vectors; v++) {
        vec top = kind == SCORES ? vec_load(tops + v * LANES) : vec_zero();
        const vec factor = kind == VALUES ? vec_load(rescale + v * LANES) : vec_zero();
        UNROLLED for (int item = 0; item < items; item++) {
            float *address = results + item * PANEL_ROWS + v * LANES;
            vec result = sums[item][v];
            if (kind == VALUES) result = vec_fma(vec_load(address), factor, result);
            if (kind == SCORES && pairs) result *= scale;
            top = vec_max(result, top);
            vec_store(address, result);
        }
        if (kind == SCORES) vec_store(tops + v * LANES, top);
    }
}

/* Wide steps while they leave a whole number of narrow ones. */
INLINE void product_loop(enum product_kind kind, int vectors, bool pairs,
                         const struct product *product) {
    const int wide = items_per_step(vectors);
    for (int64_t first = 0; first < product->item_count;) {
        UNROLLED for (int i = 0; i < LOOKAHEADS; i++) prefetch_some(&product->lookaheads[i]);
        const int64_t left_after = product->item_count - first - wide;
        if (wide == PANEL_GRAIN || left_after == 0 || left_after >= PANEL_GRAIN) {
            product_step(kind, wide, vectors, pairs, product, first);
            first += wide;
        } else {
            product_step(kind, PANEL_GRAIN, vectors, pairs, product, first);
            first += PANEL_GRAIN;
        }
    }
}

INLINE void specialise_product(enum product_kind kind, int vectors, bool pairs,
                               const struct product *product) {
    UNROLLED for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
        if (vectors != constant) continue;
        if (HAS_BF16_DOT && pairs)
            product_loop(kind, constant, true, product);
        else
            product_loop(kind, constant, false, product);
    }
}

/* Both work on the first `vectors` vectors of rows. */
NOINLINE void panel_scores(int vectors, bool pairs, const struct product *product) {
    specialise_product(SCORES, vectors, pairs, product);
}

NOINLINE void panel_values(int vectors, bool pairs, const struct product *product) {
    specialise_product(VALUES, vectors, pairs, product);
}

#endif
