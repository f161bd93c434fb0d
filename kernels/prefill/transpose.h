/* Between LANES rows and one vector of a panel's lanes. */
#ifndef LOWTRI_KERNELS_PREFILL_TRANSPOSE_H
#define LOWTRI_KERNELS_PREFILL_TRANSPOSE_H

#include "kernels/formats/formats.h"
#include "kernels/softmax/finish.h"

/* Lane i of each result is from all the lanes of vector i. */
INLINE vec vec_sums(vec x[LANES]) {
    vec_transpose(x);
    UNROLLED for (int i = LANES - 1; i > 0; i--) x[(i - 1) / 2] += x[i];
    return x[0];
}

INLINE vec vec_maxima(vec x[LANES]) {
    vec_transpose(x);
    UNROLLED for (int i = LANES - 1; i > 0; i--) x[(i - 1) / 2] = vec_max(x[i], x[(i - 1) / 2]);
    return x[0];
}

INLINE void transpose_in(float *lanes, const char *const rows[LANES], int64_t depth, bool scales,
                         float scale) {
    for (int64_t step = 0; step < depth; step += LANES) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = load_f32(rows[i], step);
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) {
            vec_store(lanes + (step + i) * PANEL_ROWS, scales ? square[i] * scale : square[i]);
        }
    }
}

/* Under `scales`, each lane is first multiplied by its factor. */
INLINE void transpose_out(lowtri_type type, char *const rows[LANES], const float *lanes,
                          int64_t width, bool scales, vec factors) {
    if (!has_trait(type, FORMAT_FLOAT)) return;
    for (int64_t column = 0; column < width; column += LANES) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
            square[i] = vec_load(lanes + (column + i) * PANEL_ROWS);
            if (scales) square[i] = scale_output(square[i], factors);
        }
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) {
            const vec row = square[i];
            store_vector(type, rows[i] + bytes_in(type, column), (const float *)&row);
        }
    }
}

#endif
