/* PV over a mixed tile whose hidden V may not be finite, where 0 * V would be NaN.
 *
 * Rows that see the same keys are multiplied together, by a V packed with zeros for all other keys.
 * It is the engine's own product, so a row gets the bits that it would have had with a finite V. */
#ifndef LOWTRI_KERNELS_PREFILL_GUARD_H
#define LOWTRI_KERNELS_PREFILL_GUARD_H

#include "kernels/prefill/panel.h"

struct guard {
    const struct job *job;
    const struct tile *tile;
    float *packed; /* room for the tile's V, and a list of its rows */
    const char **cache_rows;
    float *spare_weights; /* a vector for each key of a tile */
    float *spare_rows;
};

/* `product` is the unguarded one, for `rows` of the panel. */
void multiply_guarded(const struct guard *guard, const struct panel_product *product,
                      struct range rows) PER_SIMD(multiply_guarded);

#endif
