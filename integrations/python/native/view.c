#include "view.h"

#include "foreign.h"
#include "kernels/contract/formats.h"

/* Borrowed from the arguments of use_numpy and use_torch, which are kept for ever. */
static struct { PyObject *array_type, *empty, *type_codes; } numpy;

static struct {
    PyObject *tensor_type, *parameter_type, *empty_like, *float32_keyword;
    PyObject *is_watched, *is_grad_enabled, *get_num_threads;
    PyObject *is_neg, *requires_grad, *storage_offset; /* attribute names */
    const struct dlpack_exchange *exchange;
} torch;

PyObject *lowtri_use_numpy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "OOO", &numpy.array_type, &numpy.empty, &numpy.type_codes))
        return NULL;
    Py_INCREF(arguments);
    Py_RETURN_NONE;
}

PyObject *lowtri_use_torch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *tensor_type, *parameter_type;
    if (!(torch.is_neg = PyUnicode_InternFromString("is_neg")) ||
        !(torch.storage_offset = PyUnicode_InternFromString("storage_offset")) ||
        !(torch.requires_grad = PyUnicode_InternFromString("requires_grad")) ||
        !PyArg_ParseTuple(arguments, "OOOOOOOO", &tensor_type, &parameter_type, &capsule,
                          &torch.empty_like, &torch.float32_keyword, &torch.is_watched,
                          &torch.is_grad_enabled, &torch.get_num_threads))
        return NULL;
    if (!(torch.exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api"))) return NULL;
    if (torch.exchange->major_version != 1 || !torch.exchange->describe)
        return PyErr_Format(PyExc_RuntimeError, "lowtri does not know this PyTorch's DLPack");
    torch.tensor_type = tensor_type;
    torch.parameter_type = parameter_type;
    Py_INCREF(arguments);
    Py_RETURN_NONE;
}

/* ---- Reading --------------------------------------------------------------------------------- */

static void set_axis(struct view *view, int axis, int64_t extent, int64_t stride) {
    view->shape[AXES - view->rank + axis] = extent;
    view->strides[AXES - view->rank + axis] = extent == 1 ? 0 : stride;
}

bool lowtri_is_array(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)numpy.array_type);
}

bool lowtri_view_array(PyObject *object, struct view *view) {
    const struct numpy_array *array = (const struct numpy_array *)object;
    if ((PyObject *)Py_TYPE(object) != numpy.array_type || array->rank > AXES) return false;
    PyObject *facts = PyDict_GetItem(numpy.type_codes, array->dtype);
    *view =
        (struct view){.data = array->data,
                      .type = facts ? (int)PyLong_AsLong(PyTuple_GetItem(facts, 0)) : TYPE_OTHER,
                      .rank = array->rank,
                      .shape = {1, 1, 1, 1},
                      .item_bytes = facts ? PyLong_AsLong(PyTuple_GetItem(facts, 1)) : 0,
                      .writable = array->flags & NUMPY_WRITEABLE};
    for (int axis = 0; axis < array->rank; axis++)
        set_axis(view, axis, array->shape[axis], array->strides[axis]);
    return true;
}

static int type_of(const struct dlpack_tensor *tensor) {
    switch (tensor->lanes == 1 ? DLPACK_TYPE(tensor->kind, tensor->bits) : 0) {
    case DLPACK_TYPE(DLPACK_FLOAT, 32): return LOWTRI_F32;
    case DLPACK_TYPE(DLPACK_FLOAT, 16): return LOWTRI_F16;
    case DLPACK_TYPE(DLPACK_BFLOAT, 16): return LOWTRI_BF16;
    case DLPACK_TYPE(DLPACK_E4M3FN, 8): return LOWTRI_FP8;
    case DLPACK_TYPE(DLPACK_BOOL, 8): return LOWTRI_BOOL;
    case DLPACK_TYPE(DLPACK_INT, 32): return TYPE_INT32;
    case DLPACK_TYPE(DLPACK_INT, 64): return TYPE_INT64;
    default: return TYPE_OTHER;
    }
}

struct view lowtri_tensor_view(char *data, int type, int64_t item_bytes, int rank,
                               const int64_t *shape, const int64_t *strides) {
    struct view view = {.data = data,
                        .type = type,
                        .rank = rank,
                        .shape = {1, 1, 1, 1},
                        .item_bytes = item_bytes,
                        .is_tensor = true,
                        .writable = true,
                        .has_unit_step = rank > 0 && strides[rank - 1] == 1};
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (axis < rank - AXES)
            view.shape[BATCH] *= shape[axis];
        else
            set_axis(&view, axis, shape[axis], strides[axis] * item_bytes);
    }
    return view;
}

/* Takes over the reference. A failed call is not False. */
static bool is_false(PyObject *answer) {
    const bool denied = answer == Py_False;
    Py_XDECREF(answer);
    return denied;
}

bool lowtri_outline(PyObject *tensor, struct view *view) {
    const PyObject *type = (PyObject *)Py_TYPE(tensor);
    struct dlpack_tensor seen;
    if ((type != torch.tensor_type && type != torch.parameter_type) ||
        torch.exchange->describe(tensor, &seen) != 0 || seen.device != DLPACK_CPU ||
        (seen.rank && !seen.strides))
        return false;
    *view = lowtri_tensor_view(seen.data + seen.byte_offset, type_of(&seen), seen.bits / 8,
                               seen.rank, seen.shape, seen.strides);
    return true;
}

/* A tensor that only stands for values has the address of its offset from NULL. */
static bool has_memory(PyObject *tensor, const struct view *view) {
    PyObject *offset = PyObject_CallMethodObjArgs(tensor, torch.storage_offset, NULL);
    const int64_t elements = offset ? PyLong_AsLongLong(offset) : -1;
    Py_XDECREF(offset);
    return elements >= 0 && (uintptr_t)view->data != (uintptr_t)(elements * view->item_bytes);
}

bool lowtri_requires_grad(PyObject *tensor) {
    return !is_false(PyObject_GetAttr(tensor, torch.requires_grad));
}

bool lowtri_may_read(PyObject *tensor, const struct view *outline, struct tensor_access *access) {
    if (!access->has_asked) {
        access->has_asked = true;
        access->allowed = is_false(PyObject_CallNoArgs(torch.is_watched));
        access->grad_enabled =
            access->allowed && !is_false(PyObject_CallNoArgs(torch.is_grad_enabled));
    }
    return access->allowed && !(access->grad_enabled && lowtri_requires_grad(tensor)) &&
           outline->type != TYPE_OTHER && outline->rank <= AXES && !lowtri_view_is_empty(outline) &&
           is_false(PyObject_CallMethodObjArgs(tensor, torch.is_neg, NULL)) &&
           has_memory(tensor, outline);
}

bool lowtri_view(PyObject *object, struct tensor_access *access, struct view *view) {
    if (lowtri_view_array(object, view))
        return view->type != TYPE_OTHER && !lowtri_view_is_empty(view);
    return lowtri_outline(object, view) && lowtri_may_read(object, view, access);
}

bool lowtri_view_is_dense(const struct view *view, bool token_major) {
    const int order[] = {WIDTH, token_major ? HEADS : TOKENS, token_major ? TOKENS : HEADS, BATCH};
    int64_t step = view->item_bytes;
    for (int i = 0; i < AXES; step *= view->shape[order[i++]]) {
        if (view->shape[order[i]] != 1 && view->strides[order[i]] != step) return false;
    }
    return true;
}

bool lowtri_describe_rows(const struct view *q, const struct view *k, const struct view *v,
                          lowtri_attention *call) {
    *call = (lowtri_attention){
        .size = sizeof *call,
        .batch = q->shape[BATCH],
        .heads = q->shape[HEADS],
        .kv_heads = k->shape[HEADS],
        .queries = q->shape[TOKENS],
        .keys = k->shape[TOKENS],
        .width = q->shape[WIDTH],
        .value_width = lowtri_view_width(v),
        .q = lowtri_view_as_tensor(q),
        .k = lowtri_view_as_tensor(k),
        .v = lowtri_view_as_tensor(v),
    };
    return lowtri_view_width(k) == call->width && v->shape[BATCH] == k->shape[BATCH] &&
           v->shape[HEADS] == call->kv_heads && v->shape[TOKENS] == call->keys;
}

bool lowtri_view_broadcasts(const struct view *view, const int64_t shape[AXES]) {
    for (int axis = 0; axis < AXES; axis++) {
        if (view->shape[axis] != 1 && view->shape[axis] != shape[axis]) return false;
    }
    return true;
}

lowtri_tensor lowtri_view_as_tensor(const struct view *view) {
    return (lowtri_tensor){
        .data = view->data,
        .type = view->type,
        .layout = LOWTRI_STRIDED,
        .batch_stride = view->strides[BATCH],
        .head_stride = view->strides[HEADS],
        .token_stride = view->strides[TOKENS],
        .element_stride = view->strides[WIDTH],
    };
}

int64_t lowtri_view_width(const struct view *view) {
    return view->shape[WIDTH] * format_of((lowtri_type)view->type).unit_elements;
}

/* ---- Allocating ------------------------------------------------------------------------------ */

PyObject *lowtri_new_output(PyObject *model, const struct view *seen, int64_t width,
                            bool token_major) {
    const long long batch = seen->shape[BATCH], heads = seen->shape[HEADS];
    const long long tokens = seen->shape[TOKENS], row = width;
    if (!seen->is_tensor)
        return PyObject_CallFunction(numpy.empty, "(LLLL)O", batch, heads, tokens, row,
                                     ((const struct numpy_array *)model)->dtype);
    if ((double)heads * (double)tokens * (double)row > 0x1p62) return PyErr_NoMemory();

    /* It has no sizes to parse, and takes half the time. */
    if (width == seen->shape[WIDTH] && lowtri_view_is_dense(seen, token_major))
        return lowtri_new_like(model);
    const long long strides[AXES] = {heads * tokens * row, token_major ? row : tokens * row,
                                     token_major ? heads * row : row, 1};
    return PyObject_CallMethod(model, "new_empty_strided", "(LLLL)(LLLL)", batch, heads, tokens,
                               row, strides[0], strides[1], strides[2], strides[3]);
}

PyObject *lowtri_new_lse(PyObject *model, const struct view *seen) {
    const long long batch = seen->shape[BATCH], heads = seen->shape[HEADS];
    const long long tokens = seen->shape[TOKENS];
    if (!seen->is_tensor)
        return PyObject_CallFunction(numpy.empty, "(LLL)s", batch, heads, tokens, "f4");
    PyObject *shape = Py_BuildValue("((LLL))", batch, heads, tokens);
    PyObject *new_empty = shape ? PyObject_GetAttrString(model, "new_empty") : NULL;
    PyObject *lse = new_empty ? PyObject_Call(new_empty, shape, torch.float32_keyword) : NULL;
    Py_XDECREF(new_empty);
    Py_XDECREF(shape);
    return lse;
}

PyObject *lowtri_new_like(PyObject *model) {
    return PyObject_CallFunctionObjArgs(torch.empty_like, model, NULL);
}

PyObject *lowtri_new_rows(PyObject *model, const struct view *seen, int64_t width) {
    const long long heads = seen->shape[HEADS], tokens = seen->shape[TOKENS], row = width;
    if (seen->rank == AXES || (width == seen->shape[WIDTH] && lowtri_view_is_dense(seen, false)))
        return lowtri_new_output(model, seen, width, false);
    return seen->rank == 3 ? PyObject_CallMethod(model, "new_empty", "LLL", heads, tokens, row)
                           : PyObject_CallMethod(model, "new_empty", "LL", tokens, row);
}

int64_t lowtri_torch_threads(void) {
    PyObject *count = PyObject_CallNoArgs(torch.get_num_threads);
    const int64_t threads = count ? PyLong_AsLongLong(count) : -1;
    Py_XDECREF(count);
    return threads;
}
