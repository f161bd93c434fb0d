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
};

/* Whether one call may read tensors in place. Zero it; PyTorch is asked at the first tensor. */
struct tensor_access {
    int tensor_count;
    bool allowed, grad_enabled;
};

/* What the package hands over: see use_numpy and use_torch in _native.pyi. */
PyObject *lowtri_use_numpy(PyObject *module, PyObject *arguments);
PyObject *lowtri_use_torch(PyObject *module, PyObject *arguments);

/* Sets a TypeError unless the object is an array of at most four axes. */
bool lowtri_view_array(PyObject *array, struct view *view);

/* False, with or without an exception, unless the object is an array or a plain CPU tensor that
 * holds elements and that no derivative or trace follows. The caller keeps the object alive. */
bool lowtri_view(PyObject *object, struct tensor_access *access, struct view *view);

lowtri_tensor lowtri_view_as_tensor(const struct view *view);

/* The values in a row, which for blocks is more than its elements. */
int64_t lowtri_view_width(const struct view *view);

/* A new array or tensor of the kind and type of `model`, which `seen` views. Arrays are contiguous;
 * a tensor may have its tokens ahead of its heads in memory. */
PyObject *lowtri_new_output(PyObject *model, const struct view *seen, int64_t width,
                            bool token_major);
/* Likewise [batch, heads, tokens], of float32. */
PyObject *lowtri_new_lse(PyObject *model, const struct view *seen);

/* torch.get_num_threads(), or -1 with an exception. */
int64_t lowtri_torch_threads(void);

#endif
