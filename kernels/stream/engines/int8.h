/* Integer products on a stream of blocks, for decode and few rows alike. Neither widens the cache.
 */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_INT8_H
#define LOWTRI_KERNELS_STREAM_ENGINES_INT8_H

#include "kernels/stream/state.h"

extern const struct decode_engine int8_stream PER_DOTS(int8_stream);

/* Of a weight or an element of Q. Two signed bytes hold it too. */
enum { MOST_WEIGHT = 127 * 256 };

/* To 16 bits, in K's blocks. `packed` may be `query` itself. */
void round_query(float *packed, const float *query, int64_t width) PER_DOTS(round_query);

/* As panel_scores, once each query has been through round_query. A score that this rounding could
 * spoil is NaN. */
void int8_row_scores(const struct row_product *product) PER_DOTS(int8_row_scores);

/* As row_values, for at most MAX_SLICE_KEYS keys. Each weight takes on its block's scale, and is
 * rounded to 16 bits. Returns false, having done nothing, if a scale is not finite. */
bool int8_row_values(const struct row_product *product) PER_DOTS(int8_row_values);

#endif
