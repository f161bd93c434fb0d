/* The prefill register tile, for tiers that can broadcast from memory at no cost.
 *
 * Lanes run along a panel's rows, and a few lanes of packed K or V are broadcast against them. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_REGISTER_TILE_H
#define LOWTRI_KERNELS_SIMD_COMMON_REGISTER_TILE_H

#include "vec.h"

/* sum + rows * broadcast, in an engine's own format. Each is a plain inline function, since it is
 * passed by address; that is a constant once the tile is inlined. */
typedef vec tile_multiply(vec rows, vec broadcast, vec sum);

static inline vec tile_fma(vec rows, vec broadcast, vec sum) {
    return vec_fma(rows, broadcast, sum);
}

INLINE void multiply_step(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          tile_multiply *multiply, const float *panel, const float *packed,
                          int64_t stride) {
    vec rows[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) rows[v] = vec_load(panel + v * LANES);
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        const vec broadcast = vec_splat(packed[i * stride]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i][v] = multiply(rows[v], broadcast, sums[i][v]);
        }
    }
}

/* sums[key] += queries[step] * keys[key][step]. `depth` is positive, and is rounded up to fours. */
INLINE void multiply_keys(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          tile_multiply *multiply, const float *queries, const float *keys,
                          int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        UNROLLED for (int i = 0; i < 4; i++, step++) {
            multiply_step(sums, broadcasts, vectors, multiply, queries + step * PANEL_ROWS,
                          keys + step, stride);
        }
    } while (step < depth);
}

/* sums[column] += weights[step] * values[step][column]. `depth` is positive and even. */
INLINE void multiply_values(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                            tile_multiply *multiply, const float *weights, const float *values,
                            int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        UNROLLED for (int i = 0; i < 2; i++, step++) {
            multiply_step(sums, broadcasts, vectors, multiply, weights + step * PANEL_ROWS,
                          values + step * stride, 1);
        }
    } while (step < depth);
}

#endif
