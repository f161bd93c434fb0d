/* The prefill register tile on NEON, with the contract of common/register_tile.h. A broadcast would
 * cost a load of its own, so four are loaded at once and multiplied by lane. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_REGISTER_TILE_H
#define LOWTRI_KERNELS_SIMD_NEON_REGISTER_TILE_H

#include "vec.h"

typedef vec tile_multiply(vec rows, vec broadcasts, int lane, vec sum);

/* Each key's lanes are four steps along the width. */
INLINE void multiply_keys(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          tile_multiply *multiply, const float *queries, const float *keys,
                          int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        vec loaded[PANEL_SUMS];
        UNROLLED for (int i = 0; i < broadcasts; i++) loaded[i] =
            vld1q_f32(keys + i * stride + step);
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                const vec rows = vld1q_f32(queries + (step + lane) * PANEL_ROWS + v * LANES);
                UNROLLED for (int i = 0; i < broadcasts; i++) {
                    sums[i][v] = multiply(rows, loaded[i], lane, sums[i][v]);
                }
            }
        }
    } while ((step += LANES) < depth);
}

/* The lanes are four value columns. */
INLINE void multiply_values(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                            tile_multiply *multiply, const float *weights, const float *values,
                            int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec rows = vld1q_f32(weights + step * PANEL_ROWS + v * LANES);
            UNROLLED for (int i = 0; i < broadcasts; i++) {
                const vec loaded = vld1q_f32(values + step * stride + i / LANES * LANES);
                sums[i][v] = multiply(rows, loaded, i % LANES, sums[i][v]);
            }
        }
    } while (++step < depth);
}

#endif
