/* Checking a call's tensors and arrays, each alone and against its outputs. */
#ifndef LOWTRI_DISPATCH_VALIDATE_TENSOR_H
#define LOWTRI_DISPATCH_VALIDATE_TENSOR_H

#include "dispatch/error.h"
#include "kernels/contract/views.h"

enum { AXES = 4, MAX_OPERANDS = 37 };

struct extents {
    int64_t batch, heads, tokens, width;
};

/* The bytes that a tensor or array occupies. */
struct footprint {
    const char *name;
    uintptr_t begin, end;
    int64_t unit;
    int64_t counts[AXES], strides[AXES]; /* without their signs */
    bool is_output;
};

/* All that one call reads and writes. */
struct operands {
    int count;
    struct footprint footprints[MAX_OPERANDS];
};

enum access { READ, WRITTEN };

lowtri_status lowtri_check_count(const char *name, int64_t value, int64_t least, int64_t most,
                                 lowtri_error *error);

/* A tensor that has passed its checks, with its layout spelled out as strides. */
lowtri_tensor lowtri_with_strides(lowtri_tensor tensor, struct extents extents);

/* Checks a tensor, makes its strides explicit, and lists it. An axis of one entry gets a stride of
 * zero, and so counts as broadcast. `types` is a set from formats.h. */
lowtri_status lowtri_add_tensor(struct operands *operands, const char *name, lowtri_tensor *tensor,
                                struct extents extents, int types, enum access access,
                                lowtri_error *error);

/* The same for Q, K, V, an output or the gradient of one. It refuses a stride or a layout that was
 * left out, where zero would describe another valid tensor. */
lowtri_status lowtri_add_rows(struct operands *operands, const char *name, lowtri_tensor *tensor,
                              struct extents extents, bool is_packed, int types, enum access access,
                              lowtri_error *error);

/* The same for `rows` by `columns` floats or int32s, which may be absent. */
lowtri_status lowtri_add_array(struct operands *operands, const char *name, const void *array,
                               int64_t rows, int64_t columns, enum access access,
                               lowtri_error *error);

/* Refuses an output that overlaps itself or anything else. */
lowtri_status lowtri_check_overlaps(const struct operands *operands, lowtri_error *error);

/* Refuses NaN and infinities, except for -inf under `allows_minus_infinity`. */
lowtri_status lowtri_check_finite(const char *name, const float *values, int64_t count,
                                  bool allows_minus_infinity, lowtri_error *error);

#endif
