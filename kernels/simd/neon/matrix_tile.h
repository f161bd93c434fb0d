/* The prefill register tile on BFMMLA and SMMLA, which do twice the products of BFDOT and SDOT.
 *
 * Each operand is two rows of two steps, and each sum two keys or columns by two rows. So operands
 * are zipped beforehand, and the sums afterwards. Otherwise this is common/register_tile.h. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_MATRIX_TILE_H
#define LOWTRI_KERNELS_SIMD_NEON_MATRIX_TILE_H

#include <stdbool.h>

#include "vec.h"

typedef vec matrix_multiply(vec broadcasts, vec rows, vec sum);

/* Given intrinsics, gcc copies the sums from register to register. */
static inline vec matrix_dot_pairs(vec broadcasts, vec rows, vec sum) {
    __asm__("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(broadcasts), "w"(rows));
    return sum;
}

static inline vec matrix_dot_quads(vec broadcasts, vec rows, vec sum) {
    __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(broadcasts), "w"(rows));
    return sum;
}

/* Single lanes of two vectors alternate, or under `in_twos` pairs of lanes. */
INLINE void zip_vectors(void *first, void *second, bool in_twos) {
    const vec a = vec_load(first), b = vec_load(second);
    if (in_twos) {
        vec_store(first, (vec)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
        vec_store(second, (vec)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b));
    } else {
        vec_store(first, vzip1q_f32(a, b));
        vec_store(second, vzip2q_f32(a, b));
    }
}

/* Zips each even row of a buffer with the next: `in_twos` for packed keys, and otherwise for a
 * panel or packed values. */
INLINE void zip_rows(float *rows, int64_t stride, int64_t count, int64_t lanes, bool in_twos) {
    for (float *row = rows; row < rows + count * stride; row += 2 * stride) {
        for (int64_t lane = 0; lane < lanes; lane += LANES)
            zip_vectors(row + lane, row + stride + lane, in_twos);
    }
}

/* Two steps. Broadcasts 2i and 2i + 1 are at `packed + i % 2 * near + i / 2 * far`. */
INLINE void add_matrices(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                         matrix_multiply *multiply, const float *panel, const float *packed,
                         int64_t near, int64_t far) {
    UNROLLED for (int v = 0; v < vectors; v++) {
        UNROLLED for (int i = 0; i < broadcasts; i++) {
            sums[i][v] = multiply(vld1q_f32(packed + i / 2 % 2 * near + i / 4 * far),
                                  vld1q_f32(panel + i % 2 * PANEL_ROWS + v * LANES), sums[i][v]);
        }
    }
}

INLINE void zip_sums(vec sums[][PANEL_VECTORS], int broadcasts, int vectors) {
    UNROLLED for (int i = 0; i < broadcasts; i += 2) {
        UNROLLED for (int v = 0; v < vectors; v++) zip_vectors(&sums[i][v], &sums[i + 1][v], true);
    }
}

/* In these two, `sums` must start out zero. */
INLINE void matrix_keys(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                        matrix_multiply *multiply, const float *queries, const float *keys,
                        int64_t stride, int64_t depth) {
    int64_t step = 0;
    do {
        UNROLLED for (int half = 0; half < 2; half++) {
            add_matrices(sums, broadcasts, vectors, multiply,
                         queries + (step + 2 * half) * PANEL_ROWS, keys + half * stride + step,
                         2 * stride, 4 * stride);
        }
    } while ((step += LANES) < depth);
    zip_sums(sums, broadcasts, vectors);
}

INLINE void matrix_values(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                          matrix_multiply *multiply, const float *weights, const float *values,
                          int64_t stride, int64_t depth) {
    int64_t step = 0;
    do
        add_matrices(sums, broadcasts, vectors, multiply, weights + step * PANEL_ROWS,
                     values + step * stride, stride, LANES);
    while ((step += 2) < depth);
    zip_sums(sums, broadcasts, vectors);
}

#endif
