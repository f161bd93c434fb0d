/* The order that a tier with matrix products wants its operands in. On others these do nothing. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_ZIPS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_ZIPS_H

#include "kernels/prefill/engine.h"

#if HAS_MATRIX_DOT
#include "matrix_tile.h"
#else
INLINE void zip_rows(UNUSED const float *rows, UNUSED int64_t stride, UNUSED int64_t count,
                     UNUSED int64_t lanes, UNUSED bool in_twos) {}
#endif

INLINE void zip_panel(float *lanes, int64_t steps, int vectors) {
    zip_rows(lanes, PANEL_ROWS, steps, vectors * LANES, false);
}

INLINE void zip_keys(const struct packing *keys, int64_t steps) {
    zip_rows(keys->packed, keys->stride, keys->count, steps, true);
}

INLINE void zip_values(const struct packing *values, int lane_keys) {
    zip_rows(values->packed, values->stride, values->count / lane_keys, values->matrix->width,
             false);
}

#endif
