/* Nothing is timed until its output has been checked. */
#ifndef LOWTRI_MEASURE_CHECK_H
#define LOWTRI_MEASURE_CHECK_H

#include "dispatch/profile/tiling.h"

/* Runs `call` on an output filled with NaN. Fails if a NaN is left anywhere, or if sampled rows
 * are further from float64 attention than the types allow.
 *
 * `call` is a workload's, to which prefix_lens, key_starts, key_ends, q_lens and a strided
 * `visible` or block_mask may have been added. With no tiling, the context chooses. */
lowtri_status lowtri_check_call(lowtri_context *context, const lowtri_attention *call,
                                const struct tiling *tiling, lowtri_error *error);

/* The relative L2 error of sampled rows of the output as it stands, and the most it may be. */
double lowtri_sampled_error(const lowtri_attention *call);
double lowtri_error_bound(const lowtri_attention *call);

#endif
