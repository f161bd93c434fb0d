/* Copies of Q, K and V in the form that the prefill products read.
 *
 * Every cache is staged, f32 too. Shared by all the panels of a job, the copy costs about 1%, and
 * after it types, pages and strides that collide in the cache make no difference. */
#ifndef LOWTRI_KERNELS_STAGING_H
#define LOWTRI_KERNELS_STAGING_H

#include "kernels/kv_rows.h"
#include "kernels/widen.h"

/* The 32-bit words in a staged row. */
INLINE int64_t words_in(int64_t width, bool pairs) {
    return pairs ? divide_up(width, 2) : width;
}

/* An odd number of cache lines, so that a column of words spreads over all the cache's sets. */
INLINE int64_t staged_stride(int64_t words) {
    const int64_t line = CACHE_LINE / sizeof(float);
    return (divide_up(words, line) | 1) * line;
}

/* As floats, with zeros up to the end of the last vector. */
INLINE void stage_floats(float *floats, const lowtri_tensor *tensor, const char *row,
                         int64_t width) {
    if (row == zero_row)
        memset(floats, 0, (size_t)round_up(width, LANES) * sizeof(float));
    else
        widen_row(floats, tensor, row, width);
}

/* As pairs of neighbouring elements, with zeros up to the end of the last vector. */
INLINE void stage_pairs(float *words, const lowtri_tensor *tensor, const char *row, int64_t width) {
    if (tensor->type == LOWTRI_BF16 && has_contiguous_rows(tensor) && width % 2 == 0) {
        widen_contiguous(LOWTRI_F32, words, row, width / 2); /* a plain copy */
        return;
    }
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH + LANES];
    stage_floats(floats, tensor, row, width);
    vec_store(floats + round_up(width, LANES), vec_zero());
    for (int64_t column = 0; column < width; column += 2 * LANES) {
        vec_store(words + column / 2,
                  vec_join_bf16(vec_load(floats + column), vec_load(floats + column + LANES)));
    }
}

INLINE void widen_rows(lowtri_type type, float *staged, int64_t stride, const char *const *rows,
                       int64_t count, int64_t width) {
    for (int64_t i = 0; i < count; i++) widen_contiguous(type, staged + i * stride, rows[i], width);
}

NOINLINE void stage_rows(float *staged, int64_t stride, const lowtri_tensor *tensor,
                         const char *const *rows, int64_t count, int64_t width, bool pairs) {
    if (!(HAS_BF16_DOT && pairs) && has_contiguous_rows(tensor)) {
        SPECIALISE_BY_TYPE(widen_rows, tensor->type, staged, stride, rows, count, width)
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (HAS_BF16_DOT && pairs)
            stage_pairs(staged + i * stride, tensor, rows[i], width);
        else
            stage_floats(staged + i * stride, tensor, rows[i], width);
    }
}

INLINE void pair_rows(lowtri_type type, float *staged, int64_t stride, const char *const *rows,
                      int64_t count, int64_t width) {
    const int vectors = vectors_per_load(type);
    for (int64_t i = 0; i < count; i += 2) {
        const char *first_row = rows[i], *second_row = rows[i + 1];
        for (int64_t column = 0; column < width; column += vectors * LANES) {
            vec first[BLOCK_VECTORS], second[BLOCK_VECTORS];
            load_vectors(type, first_row, column, vectors, first);
            load_vectors(type, second_row, column, vectors, second);
            UNROLLED for (int v = 0; v < vectors; v++) {
                vec_store(staged + i / 2 * stride + column + v * LANES,
                          vec_pair_up(first[v], second[v]));
            }
        }
    }
}

/* PV sums over keys, so its pairs are two keys' entries in one column. `count` is even. */
NOINLINE void stage_values(float *staged, int64_t stride, const lowtri_tensor *tensor,
                           const char *const *rows, int64_t count, int64_t width, bool pairs) {
    if (!(HAS_BF16_DOT && pairs)) {
        stage_rows(staged, stride, tensor, rows, count, width, false);
        return;
    }
    if (has_contiguous_rows(tensor) && width % LANES == 0) {
        SPECIALISE_BY_TYPE(pair_rows, tensor->type, staged, stride, rows, count, width)
        return;
    }
    alignas(CACHE_LINE) float second[LOWTRI_MAX_WIDTH];
    for (int64_t i = 0; i < count; i += 2) {
        float *words = staged + i / 2 * stride;
        stage_floats(words, tensor, rows[i], width);
        stage_floats(second, tensor, rows[i + 1], width);
        for (int64_t column = 0; column < width; column += LANES) {
            vec_store(words + column,
                      vec_pair_up(vec_load(words + column), vec_load(second + column)));
        }
    }
}

/* Transposes a square of LANES words a side. */
INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                             bool scales, float scale) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load(from + i * from_stride);
    vec_transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        vec_store(to + i * to_stride, scales ? square[i] * scale : square[i]);
    }
}

#endif
