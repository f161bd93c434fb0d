/* What decode offers beside its row in the table of algorithms. */
#ifndef LOWTRI_KERNELS_DECODE_DECODE_H
#define LOWTRI_KERNELS_DECODE_DECODE_H

#include "kernels/base/linkage.h"
#include "kernels/contract/job.h"

/* The weights of a job of one row. Only the entries of visible keys are written. */
void weigh_row(const struct job *job, void *scratch, float *weights) PER_TIER(weigh_row);

#endif
