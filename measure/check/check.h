/* Nothing is timed until its output has been checked. */
#ifndef LOWTRI_MEASURE_CHECK_CHECK_H
#define LOWTRI_MEASURE_CHECK_CHECK_H

#include "dispatch/profile/tiling.h"

enum { CHECKED_ROWS = 8 };

/* Runs `call` on an output filled with NaN. Fails if a NaN is left anywhere, or if sampled rows
 * are further from float64 attention than the types allow.
 *
 * The output is contiguous, and the rules are among those of reference.h. With no tiling, the
 * context chooses. */
lowtri_status lowtri_check_call(lowtri_context *context, const lowtri_attention *call,
                                const struct tiling *tiling, lowtri_error *error);

/* Relative L2, of some rows of the output as it stands, against float64 attention on the inputs of
 * `truth`, which has the same extents. */
double lowtri_sampled_error(const lowtri_attention *call, const lowtri_attention *truth,
                            int samples);

/* The most relative L2 error that the call's output may have. */
double lowtri_error_bound(const lowtri_attention *call);

#endif
