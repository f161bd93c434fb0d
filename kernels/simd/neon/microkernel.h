/* The prefill register tile on NEON, with the contract of generic/microkernel.h. A broadcast would
 * cost a load of its own, so four words are loaded at once and multiplied by lane. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_MICROKERNEL_H
#define LOWTRI_KERNELS_SIMD_NEON_MICROKERNEL_H

#define MULTIPLY_BY_LANE(lane)                                       \
    if (pairs) return vec_dot_pairs_by_lane(rows, words, lane, sum); \
    return vfmaq_laneq_f32(sum, rows, words, lane)

INLINE vec multiply_by_lane(bool pairs, vec rows, vec words, int lane, vec sum) {
    switch (lane) {
    case 0: MULTIPLY_BY_LANE(0);
    case 1: MULTIPLY_BY_LANE(1);
    case 2: MULTIPLY_BY_LANE(2);
    default: MULTIPLY_BY_LANE(3);
    }
}

/* Each key's lanes are four steps along the width. */
INLINE void multiply_keys(vec sums[][PANEL_VECTORS], int items, int vectors, bool pairs,
                          const float *queries, const float *keys, int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        vec words[PANEL_SUMS];
        UNROLLED for (int item = 0; item < items; item++) {
            words[item] = vld1q_f32(keys + item * stride + step);
        }
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                const vec rows = vld1q_f32(queries + (step + lane) * PANEL_ROWS + v * LANES);
                UNROLLED for (int item = 0; item < items; item++) {
                    sums[item][v] = multiply_by_lane(pairs, rows, words[item], lane, sums[item][v]);
                }
            }
        }
    } while ((step += LANES) < depth);
}

/* The lanes are four value columns. */
INLINE void multiply_values(vec sums[][PANEL_VECTORS], int items, int vectors, bool pairs,
                            const float *weights, const float *values, int64_t stride,
                            int64_t depth) {
    int64_t step = 0;
    do {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec rows = vld1q_f32(weights + step * PANEL_ROWS + v * LANES);
            UNROLLED for (int item = 0; item < items; item++) {
                const vec words = vld1q_f32(values + step * stride + item / LANES * LANES);
                sums[item][v] = multiply_by_lane(pairs, rows, words, item % LANES, sums[item][v]);
            }
        }
    } while (++step < depth);
}

#endif
