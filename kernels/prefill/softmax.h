/* Bias, masking and online softmax on a panel's scores, one vector of rows at a time. With rows
 * along the lanes there is no horizontal step, and no row can affect another.
 *
 * `scores` points at the lanes of the rows from `first_row` on, for the key at the tile's origin.
 */
#ifndef LOWTRI_KERNELS_PREFILL_SOFTMAX_H
#define LOWTRI_KERNELS_PREFILL_SOFTMAX_H

#include "kernels/prefill/panel.h"

/* `spare` has room for LANES rows of one key tile, and a vector more. */
void add_bias_to_lanes(const struct job *job, const struct row_set *set, int first_row,
                       const struct tile *tile, float *spare, float *scores)
    PER_SIMD(add_bias_to_lanes);

/* Turns scores into weights, updates the rows' maxima and sums, and returns the factor for their
 * old values. `new_maxima` is NULL unless QK has found them, and no score has changed since. */
vec softmax_lanes(const struct pv_engine *engine, struct panel *panel, int first_row,
                  const struct tile *tile, float *scores, const float *new_maxima)
    PER_SIMD(softmax_lanes);

/* Applies dropout to weights that are floats. */
void drop_lanes(const struct job *job, const struct row_set *set, int first_row,
                const struct tile *tile, float *weights) PER_SIMD(drop_lanes);

#endif
