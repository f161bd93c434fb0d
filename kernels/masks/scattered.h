/* Masks that show each query a few keys here and there, as top-k attention's do. */
#ifndef LOWTRI_KERNELS_MASKS_SCATTERED_H
#define LOWTRI_KERNELS_MASKS_SCATTERED_H

#include "kernels/masks/tile.h"

/* Whether each query of a set had better run alone, over a list of its keys. `part` has one part of
 * the keys. Sets and parts are the same for any number of threads, and so is the answer. */
bool is_scattered(const struct job *part, const struct row_set *set, struct tile *spare)
    PER_SIMD(is_scattered);

#endif
