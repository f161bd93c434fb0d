#include "kernels/formats/convert.h"

#include "kernels/base/cache_rows.h"
#include "kernels/formats/formats.h"

INLINE void copy_units(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                       int64_t count, size_t bytes) {
    for (int64_t unit = 0; unit < count; unit++)
        memcpy(to + unit * to_stride, from + unit * from_stride, bytes);
}

__attribute__((noinline)) void restride(char *to, int64_t to_stride, const char *from,
                                        int64_t from_stride, lowtri_type type, int64_t width) {
    const size_t bytes = (size_t)unit_bytes(type);
    switch (bytes) {
    case 1: copy_units(to, to_stride, from, from_stride, width, 1); break;
    case 2: copy_units(to, to_stride, from, from_stride, width, 2); break;
    case 4: copy_units(to, to_stride, from, from_stride, width, 4); break;
    default: copy_units(to, to_stride, from, from_stride, units_in(type, width), bytes); break;
    }
}

void widen_row(float *floats, const lowtri_tensor *tensor, const char *row, int64_t width) {
    char spare[LOWTRI_MAX_WIDTH * sizeof(float)];
    if (row != zero_row) row = contiguous_row(tensor, row, width, spare);
    SPECIALISE_BY_TYPE(widen_contiguous, tensor->type, floats, row, width);
}

INLINE void widen_each(lowtri_type type, float *floats, int64_t stride, const char *const *rows,
                       int64_t count, int64_t width) {
    for (int64_t i = 0; i < count; i++) widen_contiguous(type, floats + i * stride, rows[i], width);
}

/* In a transposed matrix, one column of LANES neighbouring rows is a vector. */
INLINE void widen_square_rows(lowtri_type type, float *floats, int64_t stride,
                              const char *first_row, const struct matrix *matrix) {
    if (is_quantised(type)) return;
    const int64_t width = matrix->width, element_stride = matrix->tensor.element_stride;
    for (int64_t column = 0; column < width; column += LANES) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
            square[i] = column + i < width
                            ? load_vector(type, first_row + (column + i) * element_stride, 0)
                            : vec_zero();
        }
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) vec_store(floats + i * stride + column, square[i]);
    }
}

/* Whether LANES rows each start one element after the last. */
static bool are_side_by_side(const lowtri_tensor *tensor, const char *const *rows) {
    const uintptr_t step = (uintptr_t)unit_bytes(tensor->type);
    bool are = !is_quantised(tensor->type);
    for (int i = 1; i < LANES; i++) are &= (uintptr_t)rows[i] - (uintptr_t)rows[i - 1] == step;
    return are;
}

void widen_rows(float *floats, int64_t stride, const struct matrix *matrix, const char *const *rows,
                int64_t count) {
    const lowtri_tensor *tensor = &matrix->tensor;
    if (has_contiguous_rows(tensor)) {
        SPECIALISE_BY_TYPE(widen_each, tensor->type, floats, stride, rows, count, matrix->width);
        return;
    }
    for (int64_t i = 0; i < count;) {
        if (i + LANES <= count && are_side_by_side(tensor, rows + i)) {
            SPECIALISE_BY_TYPE(widen_square_rows, tensor->type, floats + i * stride, stride,
                               rows[i], matrix);
            i += LANES;
        } else {
            widen_row(floats + i * stride, tensor, rows[i], matrix->width);
            i++;
        }
    }
}

INLINE void narrow_contiguous(lowtri_type type, char *row, const float *floats, int64_t width) {
    if (is_quantised(type)) {
        store_blocks(type, row, floats, width / QUANT_BLOCK);
        return;
    }
    int64_t column = 0;
    for (; column + LANES <= width; column += LANES)
        store_vector(type, row + bytes_in(type, column), floats + column);
    if (has_tail(type, column, width)) {
        vec bytes = vec_zero();
        store_vector(type, (char *)&bytes, floats + column);
        vec_store_bytes(row + bytes_in(type, column), bytes, bytes_in(type, width - column));
    }
}

void narrow_row(char *row, const lowtri_tensor *tensor, const float *floats, int64_t width) {
    char spare[LOWTRI_MAX_WIDTH * sizeof(float)];
    char *contiguous = has_contiguous_rows(tensor) ? row : spare;
    SPECIALISE_BY_TYPE(narrow_contiguous, tensor->type, contiguous, floats, width);
    if (contiguous == spare)
        restride(row, tensor->element_stride, spare, unit_bytes(tensor->type), tensor->type, width);
}
