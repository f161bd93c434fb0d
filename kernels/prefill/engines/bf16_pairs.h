/* What the engines that multiply pairs of bf16 share. In Q and K a lane holds neighbouring columns,
 * and in V and the weights neighbouring keys. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_BF16_PAIRS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_BF16_PAIRS_H

#include "bf16_dot.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"
#include "kernels/prefill/engines/steps.h"
#include "kernels/prefill/engines/zips.h"

#define BF16_ERROR 2.3e-3F /* of a term: both factors, each to eight bits */

static inline int64_t key_lanes(int64_t width) {
    return steps_over(width, 2);
}

static inline int64_t value_lanes(int64_t width) {
    return width;
}

static inline void pack_row(float *packed, const struct matrix *matrix, const char *row,
                            float *floats) {
    const int64_t width = matrix->width;
    if (holds_rows_of(matrix, LOWTRI_BF16) && width % 2 == 0) {
        widen_contiguous(LOWTRI_F32, packed, row, width / 2); /* a plain copy */
        return;
    }
    widen_row(floats, &matrix->tensor, row, width);
    vec_store(floats + round_up(width, LANES), vec_zero());
    for (int64_t column = 0; column < width; column += 2 * LANES) {
        vec_store(packed + column / 2,
                  vec_join_bf16(vec_load(floats + column), vec_load(floats + column + LANES)));
    }
}

static inline void pack_rows(const struct packing *packing) {
    for (int64_t i = 0; i < packing->count; i++)
        pack_row(packing->packed + i * packing->stride, packing->matrix, packing->rows[i],
                 packing->staging);
}

/* The weights of keys 2i and 2i + 1 share the place of key i. */
static inline vec exponentiate(float *scores, int64_t keys, vec max) {
    vec sum = vec_zero();
    for (int64_t key = 0; key < keys; key += PANEL_GRAIN) {
        vec weights[PANEL_GRAIN];
        sum += weigh_keys(true, weights, scores + key * PANEL_ROWS, max);
        float *paired = scores + key * (PANEL_ROWS / 2);
        vec_store(paired, vec_pair_up(weights[0], weights[1]));
        vec_store(paired + PANEL_ROWS, vec_pair_up(weights[2], weights[3]));
        zip_panel(paired, 2, 1);
    }
    return sum;
}

#endif
