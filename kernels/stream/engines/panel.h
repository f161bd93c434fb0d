/* The two products of few rows, on prefill's register tile with the roles swapped: a panel holds
 * widened K or V, and the rows are broadcast against it. So no lane idles, whatever the row count,
 * and a score is summed in prefill's order. Rows of the cache must be whole vectors. */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_PANEL_H
#define LOWTRI_KERNELS_STREAM_ENGINES_PANEL_H

#include "kernels/stream/engines/products.h"

/* As row_scores, for plain rows of Q and with keys along the lanes. Their count is a multiple of
 * LANES. */
void panel_scores(const struct row_product *product) PER_SIMD(panel_scores);

/* As row_values. */
void panel_values(const struct row_product *product) PER_SIMD(panel_values);

/* The bits of panel_values, from decode's product where that gives them sooner. */
void ordered_values(const struct row_product *product) PER_SIMD(ordered_values);

#endif
