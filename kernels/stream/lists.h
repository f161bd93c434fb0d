/* Runs a job whose mask may scatter its keys. */
#ifndef LOWTRI_KERNELS_STREAM_LISTS_H
#define LOWTRI_KERNELS_STREAM_LISTS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/job.h"

/* Enough for any job with the same views and method, and no more rows, heads or keys in a part. */
size_t listing_scratch_bytes(const struct job *job) PER_SIMD(listing_scratch_bytes);

/* Each query of a scattered set is streamed over a list of its keys. The job's own algorithm takes
 * the other sets. */
void attend_with_lists(const struct job *job, void *scratch) PER_SIMD(attend_with_lists);

#endif
