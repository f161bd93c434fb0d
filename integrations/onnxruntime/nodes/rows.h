/* Copies between the float types. */
#pragma once

#include "host/run.h"

/* Rows of contiguous elements, one token stride apart. To change their type, they must be no wider
 * than LOWTRI_MAX_WIDTH. */
void copy_rows(struct run *run, lowtri_tensor to, lowtri_tensor from, int64_t count, int64_t width);

static inline lowtri_tensor rows_at(const void *data, int32_t type, int64_t stride) {
    return (lowtri_tensor){.data = data,
                           .type = type,
                           .layout = LOWTRI_STRIDED,
                           .token_stride = stride,
                           .element_stride = bytes_of(type)};
}

static inline lowtri_tensor rows_from(const lowtri_tensor *tensor, int64_t batch, int64_t head,
                                      int64_t token) {
    return rows_at(row_of(tensor, batch, head, token), tensor->type, tensor->token_stride);
}
