/* The memory of a NumPy array or a torch tensor, read without compiling against either. */
#ifndef LOWTRI_PYTHON_VIEW_H
#define LOWTRI_PYTHON_VIEW_H

#include <Python.h>
#include <stdbool.h>

#include "lowtri.h"

enum axis { BATCH, HEADS, TOKENS, WIDTH, AXES };

/* Element types beside those of lowtri_type. _dtypes.py has the same numbers. */
enum { TYPE_INT32 = 64, TYPE_INT64 = 65, TYPE_OTHER = -1 };

/* As in NumPy, axes line up at the right and an extent of one broadcasts: its stride is zero. */
struct view {
    char *data;
    int type, rank;
    int64_t shape[AXES], strides[AXES], item_bytes;
    bool is_tensor, writable;
    bool has_unit_step; /* a tensor's last stride is one element, whatever that extent */
};

/* Whether one call may read tensors in place. Zero it; PyTorch is asked at the first tensor. */
struct tensor_access {
    bool has_asked, allowed, grad_enabled;
};

/* What the package hands over: see use_numpy and use_torch in _native.pyi. */
PyObject *lowtri_use_numpy(PyObject *module, PyObject *arguments);
PyObject *lowtri_use_torch(PyObject *module, PyObject *arguments);

bool lowtri_is_array(PyObject *object);

/* False unless the object is a plain array of at most four axes. It may be empty. */
bool lowtri_view_array(PyObject *array, struct view *view);

/* False, with or without an exception, unless the object is an array or a plain CPU tensor that
 * holds elements and that no derivative or trace follows. The caller keeps the object alive. */
bool lowtri_view(PyObject *object, struct tensor_access *access, struct view *view);

/* The two steps of that for a tensor. An outline may be of any type, or empty, and its axes ahead
 * of the last three count as one batch. Its memory is read only once lowtri_may_read allows it. */
bool lowtri_outline(PyObject *tensor, struct view *view);
bool lowtri_may_read(PyObject *tensor, const struct view *outline, struct tensor_access *access);

/* An outline, from strides in elements. */
struct view lowtri_tensor_view(char *data, int type, int64_t item_bytes, int rank,
                               const int64_t *shape, const int64_t *strides);

bool lowtri_requires_grad(PyObject *tensor);

static inline bool lowtri_view_is_empty(const struct view *view) {
    return !(view->shape[BATCH] && view->shape[HEADS] && view->shape[TOKENS] && view->shape[WIDTH]);
}

static inline bool lowtri_view_is_float(const struct view *view) {
    return view->type == LOWTRI_F32 || view->type == LOWTRI_F16 || view->type == LOWTRI_BF16;
}

/* Whether it is contiguous, as it is or with its tokens ahead of its heads. */
bool lowtri_view_is_dense(const struct view *view, bool token_major);

/* A call of these sizes and tensors. False if K and V do not go with Q, their batch aside. */
bool lowtri_describe_rows(const struct view *q, const struct view *k, const struct view *v,
                          lowtri_attention *call);

bool lowtri_view_broadcasts(const struct view *view, const int64_t shape[AXES]);

lowtri_tensor lowtri_view_as_tensor(const struct view *view);

/* The values in a row, which for blocks is more than its elements. */
int64_t lowtri_view_width(const struct view *view);

/* A new array or tensor of the kind and type of `model`, which `seen` views. Arrays are contiguous;
 * a tensor may have its tokens ahead of its heads in memory. */
PyObject *lowtri_new_output(PyObject *model, const struct view *seen, int64_t width,
                            bool token_major);
/* Likewise [batch, heads, tokens], of float32. */
PyObject *lowtri_new_lse(PyObject *model, const struct view *seen);

/* torch.empty_like(model), and a contiguous tensor that is like it but for its last axis. */
PyObject *lowtri_new_like(PyObject *model);
PyObject *lowtri_new_rows(PyObject *model, const struct view *seen, int64_t width);

/* torch.get_num_threads(), or -1 with an exception. */
int64_t lowtri_torch_threads(void);

#endif
