/* Where each key's row of K or V lies, whatever the cache's layout. */
#ifndef LOWTRI_KERNELS_BASE_CACHE_ROWS_H
#define LOWTRI_KERNELS_BASE_CACHE_ROWS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/job.h"

/* Stands in for a row that must not be read. Zero bytes are zeros in every format. */
extern const char zero_row[LOWTRI_MAX_WIDTH * sizeof(float)] PER_SIMD(zero_row);

/* Lists the rows of `columns`, with zero_row for those outside the job's keys. */
void locate_rows(const struct job *job, const lowtri_tensor *tensor, struct range columns,
                 const char **rows) PER_SIMD(locate_rows);

#endif
