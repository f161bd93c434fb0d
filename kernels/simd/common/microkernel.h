/* The prefill register tile, for ISAs that can broadcast from memory at no cost.
 *
 * Lanes run along a panel's rows, and each of a few items (keys for QK, value columns for PV) is
 * broadcast against them. Under `pairs`, every 32-bit word holds two bf16 numbers. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_MICROKERNEL_H
#define LOWTRI_KERNELS_SIMD_COMMON_MICROKERNEL_H

INLINE void multiply_step(vec sums[][PANEL_VECTORS], int items, int vectors, bool pairs,
                          const float *panel, const float *words, int64_t item_stride) {
    vec rows[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) rows[v] = vec_load(panel + v * LANES);
    UNROLLED for (int item = 0; item < items; item++) {
        const vec word = vec_splat(words[item * item_stride]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[item][v] = pairs ? vec_dot_pairs(rows[v], word, sums[item][v])
                                  : vec_fma(rows[v], word, sums[item][v]);
        }
    }
}

/* sums[key] += queries[step] * keys[key][step]. `depth` is a positive multiple of four. */
INLINE void multiply_keys(vec sums[][PANEL_VECTORS], int items, int vectors, bool pairs,
                          const float *queries, const float *keys, int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        multiply_step(sums, items, vectors, pairs, queries + step * PANEL_ROWS, keys + step,
                      stride);
    } while (++step < depth);
}

/* sums[column] += weights[step] * values[step][column]. `depth` is positive. */
INLINE void multiply_values(vec sums[][PANEL_VECTORS], int items, int vectors, bool pairs,
                            const float *weights, const float *values, int64_t stride,
                            int64_t depth) {
    int64_t step = 0;
    do {
        multiply_step(sums, items, vectors, pairs, weights + step * PANEL_ROWS,
                      values + step * stride, 1);
    } while (++step < depth);
}

#endif
