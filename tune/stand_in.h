/* A long prefill repeats the same work over sequences, heads and keys, so fewer can stand in. */
#ifndef LOWTRI_TUNE_STAND_IN_H
#define LOWTRI_TUNE_STAND_IN_H

#include "measure/shapes/shape.h"

/* Halves the work if that leaves `least_rows` rows in all, and K and V still overflow an L2 cache.
 * A step of generation only loses sequences. */
bool lowtri_halve_work(struct shape *shape, int64_t least_rows);

#endif
