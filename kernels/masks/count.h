/* The tiles that a job would compute, found by the code that attention runs. */
#ifndef LOWTRI_KERNELS_MASKS_COUNT_H
#define LOWTRI_KERNELS_MASKS_COUNT_H

#include "kernels/base/linkage.h"
#include "kernels/contract/kernel_set.h"

void visit_tiles(const struct job *job, tile_visitor *visit, void *visitor) PER_SIMD(visit_tiles);

#endif
