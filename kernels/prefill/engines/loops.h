/* The loops over a register tile, which each engine specialises with its own multiply. Nothing here
 * knows of pages or threads. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_LOOPS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_LOOPS_H

#include "kernels/prefill/engine.h"
#include "kernels/softmax/transcendental.h"
#include "register_tile.h"

INLINE int broadcasts_per_tile(int vectors) {
    const int room = PANEL_SUMS / vectors;
    return room >= MAX_BROADCASTS ? MAX_BROADCASTS : room >= 6 ? 6 : PANEL_GRAIN;
}

/* Each tile is summed from zero and then added: one long chain would have 4 times the error. */
INLINE void product_tile(enum product_kind kind, tile_multiply *multiply, bool scales,
                         int broadcasts, int vectors, const struct panel_product *product,
                         int64_t first) {
    vec sums[MAX_BROADCASTS][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = vec_zero();
    }
    if (kind == QK)
        multiply_keys(sums, broadcasts, vectors, multiply, product->panel,
                      product->packed + first * product->stride, product->stride, product->depth);
    else
        multiply_values(sums, broadcasts, vectors, multiply, product->panel,
                        product->packed + first, product->stride, product->depth);

    float *results = product->results + first * PANEL_ROWS, *maxima = product->maxima;
    const float *rescale = product->rescale;
    const float scale = product->scale;
    UNROLLED for (int v = 0; v < vectors; v++) {
        vec max = kind == QK ? vec_load(maxima + v * LANES) : vec_zero();
        const vec factor = kind == PV ? vec_load(rescale + v * LANES) : vec_zero();
        UNROLLED for (int i = 0; i < broadcasts; i++) {
            float *address = results + i * PANEL_ROWS + v * LANES;
            vec result = sums[i][v];
            if (kind == PV) result = vec_fma(vec_load(address), factor, result);
            if (scales) result *= scale;
            max = vec_max(result, max);
            vec_store(address, result);
        }
        if (kind == QK) vec_store(maxima + v * LANES, max);
    }
}

/* Wide tiles while they leave a whole number of narrow ones. */
INLINE void product_loop(enum product_kind kind, tile_multiply *multiply, bool scales, int vectors,
                         const struct panel_product *product) {
    const int wide = broadcasts_per_tile(vectors);
    for (int64_t first = 0; first < product->count;) {
        UNROLLED for (int i = 0; i < PREFETCHERS; i++) prefetch_some(&product->prefetchers[i]);
        const int64_t left_after = product->count - first - wide;
        if (wide == PANEL_GRAIN || left_after == 0 || left_after >= PANEL_GRAIN) {
            product_tile(kind, multiply, scales, wide, vectors, product, first);
            first += wide;
        } else {
            product_tile(kind, multiply, scales, PANEL_GRAIN, vectors, product, first);
            first += PANEL_GRAIN;
        }
    }
}

/* Under `scales`, results are multiplied by the product's scale. */
INLINE void run_product(enum product_kind kind, tile_multiply *multiply, bool scales, int vectors,
                        const struct panel_product *product) {
    UNROLLED for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
        if (vectors == constant) product_loop(kind, multiply, scales, constant, product);
    }
}

/* Adds one step of PV to `sum`, with zeros for the values that the rows from `row` on cannot see.
 */
typedef vec guarded_step(vec weights, vec values, const struct tile *tile, int row, int64_t key,
                         vec sum);

INLINE void run_guarded_values(guarded_step *add_step, int lane_elements, int vectors,
                               const struct panel_product *product, const struct tile *tile,
                               int first_row) {
    const int64_t first_key = keys_within(tile).begin;
    for (int64_t column = 0; column < product->count; column++) {
        for (int lane = 0; lane < vectors * LANES; lane += LANES) {
            vec sum = vec_zero();
            for (int64_t step = 0; step < product->depth; step++) {
                sum = add_step(vec_load(product->panel + step * PANEL_ROWS + lane),
                               vec_splat(product->packed[step * product->stride + column]), tile,
                               first_row + lane, first_key + step * lane_elements, sum);
            }
            float *address = product->results + column * PANEL_ROWS + lane;
            vec_store(address, vec_fma(vec_load(address), vec_load(product->rescale + lane), sum));
        }
    }
}

/* The weights of PANEL_GRAIN keys, for one vector of rows. Returns their sum. */
INLINE vec weigh_keys(vec weights[PANEL_GRAIN], const float *scores, vec max) {
    UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) weights[i] =
        vec_load(scores + i * PANEL_ROWS) - max;
    vec_exp_each(weights, PANEL_GRAIN);
    return (weights[0] + weights[1]) + (weights[2] + weights[3]);
}

#endif
