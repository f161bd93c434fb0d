/* Keys that a finite bias, such as -10000 or -1e9, provably leaves with a weight of zero. */
#ifndef LOWTRI_KERNELS_MASKS_WEIGHTLESS_H
#define LOWTRI_KERNELS_MASKS_WEIGHTLESS_H

#include "kernels/masks/tile.h"

/* Sets the cuts of rows that were just described, or moved to another head. */
void hide_weightless_keys(const struct job *job, struct row_set *set, struct tile *spare)
    PER_SIMD(hide_weightless_keys);

#endif
