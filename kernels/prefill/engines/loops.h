/* The loops over a register tile, which each engine specialises by defining sum_tile. Nothing here
 * knows of masks, pages or threads. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_LOOPS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_LOOPS_H

#include "kernels/prefill/engine.h"
#include "kernels/softmax/transcendental.h"
#include "register_tile.h"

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
        UNROLLED for (int i = 0; i < PREFETCHERS; i++) prefetch_some(&product->prefetchers[i]);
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

INLINE int64_t steps_over(int64_t elements, int per_lane) {
    return (int64_t)(((uint64_t)elements + per_lane - 1) / per_lane);
}

/* The sums of either product in an engine whose lanes hold `per_lane` elements. */
INLINE void multiply_tile(enum product_kind kind, tile_multiply *multiply, int per_lane,
                          vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          const struct panel_product *product, int64_t first) {
    const int64_t stride = product->stride, steps = steps_over(product->depth, per_lane);
    if (kind == QK)
        multiply_keys(sums, broadcasts, vectors, multiply, product->panel,
                      product->packed + first * stride, stride, steps);
    else
        multiply_values(sums, broadcasts, vectors, multiply, product->panel,
                        product->packed + first, stride, steps);
}

/* The weights of PANEL_GRAIN keys, for one vector of rows. Returns their sum. */
INLINE vec weigh_keys(bool roughly, vec weights[PANEL_GRAIN], const float *scores, vec max) {
    UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) weights[i] =
        vec_load(scores + i * PANEL_ROWS) - max;
    if (roughly)
        vec_rough_exp_each(weights, PANEL_GRAIN);
    else
        vec_exp_each(weights, PANEL_GRAIN);
    return (weights[0] + weights[1]) + (weights[2] + weights[3]);
}

INLINE vec exponentiate_to_floats(bool roughly, float *scores, int64_t keys, vec max) {
    vec sum = vec_zero();
    for (int64_t key = 0; key < keys; key += PANEL_GRAIN) {
        vec weights[PANEL_GRAIN];
        sum += weigh_keys(roughly, weights, scores + key * PANEL_ROWS, max);
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++)
            vec_store(scores + (key + i) * PANEL_ROWS, weights[i]);
    }
    return sum;
}

#endif
