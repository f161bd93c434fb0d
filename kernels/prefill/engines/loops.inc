/* The loops over a register tile. Each engine includes them once, and defines sum_tile. Nothing
 * here knows of masks, pages or threads. */
#include "kernels/prefill/engine.h"

/* Leaves the sums of some keys or value columns from `first` on, as floats. They start out zero. */
INLINE void sum_tile(enum product_kind kind, vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                     const struct panel_product *product, int64_t first);

INLINE int broadcasts_per_tile(int vectors) {
    const int room = PANEL_SUMS / vectors;
    return room >= MAX_BROADCASTS ? MAX_BROADCASTS : room >= 6 ? 6 : PANEL_GRAIN;
}

/* Each tile is summed from zero and then added: one long chain would have 4 times the error. */
INLINE void product_tile(enum product_kind kind, int broadcasts, int vectors,
                         const struct panel_product *product, int64_t first) {
    vec sums[MAX_BROADCASTS][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = vec_zero();
    }
    sum_tile(kind, sums, broadcasts, vectors, product, first);

    float *results = product->results + first * PANEL_ROWS, *maxima = product->maxima;
    const float *rescale = product->rescale;
    UNROLLED for (int v = 0; v < vectors; v++) {
        vec max = kind == QK ? vec_load(maxima + v * LANES) : vec_zero();
        const vec factor = kind == PV ? vec_load(rescale + v * LANES) : vec_zero();
        UNROLLED for (int i = 0; i < broadcasts; i++) {
            float *address = results + i * PANEL_ROWS + v * LANES;
            vec result = sums[i][v];
            if (kind == PV) result = vec_fma(vec_load(address), factor, result);
            max = vec_max(result, max);
            vec_store(address, result);
        }
        if (kind == QK) vec_store(maxima + v * LANES, max);
    }
}

/* Wide tiles while they leave a whole number of narrow ones. */
INLINE void product_loop(enum product_kind kind, int vectors, const struct panel_product *product) {
    const int wide = broadcasts_per_tile(vectors);
    for (int64_t first = 0; first < product->count;) {
        UNROLLED for (int i = 0; i < PREFETCHERS; i++)
            prefetch_some(&product->prefetchers[i], INTO_L1);
        const int64_t left_after = product->count - first - wide;
        if (wide == PANEL_GRAIN || left_after == 0 || left_after >= PANEL_GRAIN) {
            product_tile(kind, wide, vectors, product, first);
            first += wide;
        } else {
            product_tile(kind, PANEL_GRAIN, vectors, product, first);
            first += PANEL_GRAIN;
        }
    }
}

INLINE void run_product(enum product_kind kind, int vectors, const struct panel_product *product) {
    UNROLLED for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
        if (vectors == constant) product_loop(kind, constant, product);
    }
}
