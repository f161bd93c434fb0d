/* The tools' float64 attention. */
#ifndef LOWTRI_MEASURE_CHECK_REFERENCE_H
#define LOWTRI_MEASURE_CHECK_REFERENCE_H

#include "lowtri.h"

/* Writes exact[row_count][value_width]. Rows that share a KV head go faster side by side.
 *
 * Every extent of `call` is given. Of the rules it knows `causal`, the left window, chunks,
 * prefix_lens, key_starts, key_ends, q_lens, `visible`, block_mask, `bias`, softcap, pages, and
 * key_indices of single keys for all heads. Masks are LOWTRI_STRIDED. A call that uses any other
 * rule fails its check. */
void lowtri_exact_rows(const lowtri_attention *call, const lowtri_row *rows, int64_t row_count,
                       double *exact);

/* Reads one row of the call's output as it stands. */
void lowtri_output_row(const lowtri_attention *call, lowtri_row row, double *values);

#endif
