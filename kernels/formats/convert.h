/* Whole rows, between floats and a tensor's own format and element stride. */
#ifndef LOWTRI_KERNELS_FORMATS_CONVERT_H
#define LOWTRI_KERNELS_FORMATS_CONVERT_H

#include "kernels/base/linkage.h"
#include "kernels/contract/views.h"

/* Fills the last vector with zeros. */
void widen_row(float *floats, const lowtri_tensor *tensor, const char *row, int64_t width)
    PER_SIMD(widen_row);

/* The same for `count` rows, which go `stride` floats apart. Any of them may be zero_row. */
void widen_rows(float *floats, int64_t stride, const struct matrix *matrix, const char *const *rows,
                int64_t count) PER_SIMD(widen_rows);

void narrow_row(char *row, const lowtri_tensor *tensor, const float *floats, int64_t width)
    PER_SIMD(narrow_row);

/* Copies `width` elements between rows of one type with different element strides. */
void restride(char *to, int64_t to_stride, const char *from, int64_t from_stride, lowtri_type type,
              int64_t width) PER_SIMD(restride);

/* The row itself if it is contiguous, else a contiguous copy of it in `spare`. */
INLINE const char *contiguous_row(const lowtri_tensor *tensor, const char *row, int64_t width,
                                  char *spare) {
    if (has_contiguous_rows(tensor)) return row;
    restride(spare, unit_bytes(tensor->type), row, tensor->element_stride, tensor->type, width);
    return spare;
}

#endif
