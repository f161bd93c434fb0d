/* The prefill register tile, for tiers that can broadcast from memory at no cost.
 *
 * Lanes run along a panel's rows, and a few lanes of packed K or V are broadcast against them. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_REGISTER_TILE_H
#define LOWTRI_KERNELS_SIMD_COMMON_REGISTER_TILE_H

#include "vec.h"

/* sum + rows * broadcast, in an engine's own format. Each is a plain inline function, since it is
 * passed by address; that is a constant once the tile is inlined. */
typedef vec tile_multiply(vec rows, vec broadcast, vec sum);

/* Broadcast i is sources[i][index]. */
INLINE void multiply_step(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          tile_multiply *multiply, const float *panel, const float *const *sources,
                          int64_t index) {
    vec rows[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) rows[v] = vec_load(panel + v * LANES);
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        const vec broadcast = vec_splat(sources[i][index]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i][v] = multiply(rows[v], broadcast, sums[i][v]);
        }
    }
}

/* sums[key] += queries[step] * keys[key][step]. `depth` is positive, and is rounded up to fours. */
INLINE void multiply_keys(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          tile_multiply *multiply, const float *queries, const float *keys,
                          int64_t stride, int64_t depth) {
    const float *sources[PANEL_SUMS];
    UNROLLED for (int i = 0; i < broadcasts; i++) sources[i] = keys + i * stride;
    int64_t step = 0;
    do {
        KEEP_IN_LOOP(step); /* one index then serves all the keys */
        UNROLLED for (int i = 0; i < broadcasts; i++) KEEP_IN_LOOP(sources[i]);
        UNROLLED for (int i = 0; i < 4; i++, queries += PANEL_ROWS)
            multiply_step(sums, broadcasts, vectors, multiply, queries, sources, step + i);
    } while ((step += 4) < depth);
}

/* sums[column] += weights[step] * values[step][column]. `depth` is positive and even. */
INLINE void multiply_values(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                            tile_multiply *multiply, const float *weights, const float *values,
                            int64_t stride, int64_t depth) {
    const float *end = weights + depth * PANEL_ROWS;
    do {
        KEEP_IN_LOOP(values);
        const float *sources[PANEL_SUMS];
        UNROLLED for (int i = 0; i < broadcasts; i++) sources[i] = values + i;
        UNROLLED for (int i = 0; i < 2; i++, weights += PANEL_ROWS)
            multiply_step(sums, broadcasts, vectors, multiply, weights, sources, i * stride);
        values += 2 * stride;
    } while (weights < end);
}

#endif
