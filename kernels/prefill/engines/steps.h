/* What several engines share of their products and of their weights. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_STEPS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_STEPS_H

#include "kernels/prefill/engine.h"
#include "kernels/softmax/transcendental.h"
#include "register_tile.h"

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
