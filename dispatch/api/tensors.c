/* Making tensors. The call that uses one checks it. */
#include "kernels/contract/formats.h"

static bool is_type(int32_t type) {
    return type >= 0 && type < TYPE_COUNT;
}

lowtri_tensor lowtri_strided(const void *data, int32_t type, int64_t batch_stride,
                             int64_t head_stride, int64_t token_stride) {
    return (lowtri_tensor){.data = data,
                           .type = type,
                           .layout = LOWTRI_STRIDED,
                           .batch_stride = batch_stride,
                           .head_stride = head_stride,
                           .token_stride = token_stride,
                           .element_stride = is_type(type) ? unit_bytes(type) : 0};
}

lowtri_tensor lowtri_packed(const void *data, int32_t type) {
    return (lowtri_tensor){.data = data, .type = type, .layout = LOWTRI_TOKEN_MAJOR};
}

int64_t lowtri_row_bytes(int32_t type, int64_t width) {
    if (!is_type(type) || width < 1 || width > LOWTRI_MAX_TOKENS) return 0;
    return width % format_of(type).unit_elements == 0 ? bytes_in(type, width) : 0;
}
