/* A call of PyTorch's scaled_dot_product_attention, in lowtri's terms. */
#ifndef LOWTRI_PYTHON_SDPA_H
#define LOWTRI_PYTHON_SDPA_H

#include "view.h"

enum { QUERY, KEY, VALUE, ATTN_MASK, DROPOUT_P, IS_CAUSAL, SCALE, ENABLE_GQA, SDPA_ARGUMENTS };

struct sdpa {
    struct view q, k, v, mask;
    double dropout;
    float scale;
    bool has_mask, has_scale, is_causal, groups_heads;
    bool may_go_by_rows; /* in short.c, whose last bits are not the library's */
    bool is_fused;       /* whether PyTorch has a fused kernel for it */
};

/* From every argument of the Python function. False, with no exception, unless each tensor has an
 * outline and the others have their usual types. */
bool lowtri_outline_sdpa(PyObject *const *arguments, struct sdpa *sdpa);

/* All of the call but its outputs and threads. False if it is not one that lowtri reads as it is.
 */
bool lowtri_describe_sdpa(const struct sdpa *sdpa, lowtri_attention *call);

/* Either pass of such a call, on PyTorch's threads. It needs no GIL. False if it was refused. */
bool lowtri_run_sdpa(lowtri_context *context, const struct sdpa *sdpa, const lowtri_attention *call,
                     const lowtri_gradients *gradients);

/* The result, with the strides that PyTorch would give it. NULL, with or without an exception, if
 * a tensor may not be read in place or the call is unusual. */
PyObject *lowtri_serve_sdpa(lowtri_context *context, PyObject *const *arguments,
                            const struct sdpa *sdpa, struct tensor_access *access);

#endif
