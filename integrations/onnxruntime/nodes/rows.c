#include "nodes/rows.h"

#include <string.h>

void copy_rows(struct run *run, lowtri_tensor to, lowtri_tensor from, int64_t count,
               int64_t width) {
    const int64_t row_bytes = width * to.element_stride;
    if (to.type != from.type) {
        /* Filling a cache is the library's way to convert. */
        const int32_t length = (int32_t)count;
        const lowtri_append append = {.size = sizeof append,
                                      .batch = 1,
                                      .kv_heads = 1,
                                      .tokens = count,
                                      .keys = count,
                                      .width = width,
                                      .k = from,
                                      .k_cache = to,
                                      .cache_lens = &length};
        lowtri_error error;
        if (count > 0 && lowtri_cache_append(run->claim->context, &append, &error))
            fail(run, "%s", error.message);
    } else if (to.token_stride == row_bytes && from.token_stride == row_bytes) {
        memcpy((void *)to.data, from.data, count * row_bytes);
    } else {
        for (int64_t row = 0; row < count; row++)
            memcpy(row_of(&to, 0, 0, row), row_of(&from, 0, 0, row), row_bytes);
    }
}
