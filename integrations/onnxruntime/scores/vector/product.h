/* Matrix products in f32. */
#pragma once

#include "kernels/base/linkage.h"
#include "kernels/contract/arena.h"
#include "vec.h"

enum { PACKED_DEPTH = 128, PACKED_FLOATS = PACKED_DEPTH * PANEL_ROWS };

/* results = left x right. Strides are in bytes, but for that of the results, whose rows have room
 * for whole vectors. The lanes past the last column may hold anything. */
struct matrix_product {
    int64_t rows, depth, columns;
    const char *const *left; /* its rows */
    int64_t left_stride;
    const char *right;
    int64_t depth_stride, column_stride;
    float *results;
    int64_t result_stride;
    float *packed; /* scratch */
};

INLINE void prefetch_bytes(const char *data, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(data + at, 0, 2);
}

void multiply_by_tiles(const struct matrix_product *product) PER_SIMD(multiply_by_tiles);
/* Quicker for a few rows, if both sides are contiguous along the depth. */
void multiply_by_dots(const struct matrix_product *product) PER_SIMD(multiply_by_dots);
/* For one row and at most LANES columns, if the rows of both sides are contiguous. */
void multiply_into_one_vector(const struct matrix_product *product)
    PER_SIMD(multiply_into_one_vector);

/* Transposes `count` contiguous rows, of fewer than LANES floats, into rows of `stride`. */
void turn_rows(float *turned, int64_t stride, const char *rows, int64_t row_stride, int64_t count,
               int64_t width) PER_SIMD(turn_rows);
