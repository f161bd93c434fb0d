#include "sdpa.h"

#include "calls.h"
#include "context.h"
#include "openmp.h"
#include "short.h"
#include "values.h"

static bool has_dense_rows(const struct view *view) {
    return view->rank == AXES && view->has_unit_step;
}

/* _fusion.py asks the same of tensors that may be symbolic. */
static bool pytorch_fuses(const struct sdpa *sdpa, PyObject *mask) {
    const int64_t *q = sdpa->q.shape, *k = sdpa->k.shape, *v = sdpa->v.shape;
    if (sdpa->has_mask &&
        ((sdpa->mask.rank != 2 && sdpa->mask.rank != AXES) || lowtri_requires_grad(mask)))
        return false;
    return sdpa->dropout == 0 && has_dense_rows(&sdpa->q) && has_dense_rows(&sdpa->k) &&
           has_dense_rows(&sdpa->v) && q[BATCH] == k[BATCH] && q[BATCH] == v[BATCH] &&
           q[WIDTH] == v[WIDTH] && (sdpa->groups_heads || q[HEADS] == k[HEADS]);
}

bool lowtri_outline_sdpa(PyObject *const *arguments, struct sdpa *sdpa) {
    float dropout;
    *sdpa = (struct sdpa){.has_mask = arguments[ATTN_MASK] != Py_None,
                          .has_scale = arguments[SCALE] != Py_None,
                          .is_causal = arguments[IS_CAUSAL] == Py_True,
                          .groups_heads = arguments[ENABLE_GQA] == Py_True};
    if (!PyBool_Check(arguments[IS_CAUSAL]) || !PyBool_Check(arguments[ENABLE_GQA]) ||
        !lowtri_read_float(arguments[DROPOUT_P], &dropout) ||
        (sdpa->has_scale && !lowtri_read_float(arguments[SCALE], &sdpa->scale)) ||
        !lowtri_outline(arguments[QUERY], &sdpa->q) || !lowtri_outline(arguments[KEY], &sdpa->k) ||
        !lowtri_outline(arguments[VALUE], &sdpa->v) ||
        (sdpa->has_mask && !lowtri_outline(arguments[ATTN_MASK], &sdpa->mask))) {
        PyErr_Clear();
        return false;
    }
    sdpa->dropout = PyFloat_AsDouble(arguments[DROPOUT_P]);
    sdpa->is_fused = pytorch_fuses(sdpa, arguments[ATTN_MASK]);
    return true;
}

static bool add_mask(const struct sdpa *sdpa, lowtri_attention *call) {
    const struct view *mask = &sdpa->mask;
    *(mask->type == LOWTRI_BOOL ? &call->visible : &call->bias) = lowtri_view_as_tensor(mask);
    const int64_t pairs[AXES] = {call->batch, call->heads, call->queries, call->keys};
    return mask->rank <= sdpa->q.rank && lowtri_view_broadcasts(mask, pairs) &&
           (mask->type == LOWTRI_BOOL || mask->type == LOWTRI_F32 || mask->type == sdpa->q.type);
}

bool lowtri_describe_sdpa(const struct sdpa *sdpa, lowtri_attention *call) {
    const struct view *q = &sdpa->q, *k = &sdpa->k, *v = &sdpa->v;
    if (q->rank < 2 || k->rank != q->rank || v->rank != q->rank || !lowtri_view_is_float(q) ||
        k->type != q->type || v->type != q->type || !lowtri_describe_rows(q, k, v, call))
        return false;
    call->causal = sdpa->is_causal;
    call->has_q_offset = true;
    call->has_scale = sdpa->has_scale;
    call->scale = sdpa->scale;
    /* PyTorch broadcasts a batch or a head of one, and groups heads only on request. */
    return sdpa->dropout == 0 && (k->shape[BATCH] == call->batch || k->shape[BATCH] == 1) &&
           (sdpa->groups_heads ? q->rank > 2
                               : call->kv_heads == call->heads || call->kv_heads == 1) &&
           (!sdpa->has_mask || add_mask(sdpa, call));
}

bool lowtri_run_sdpa(lowtri_context *context, const struct sdpa *sdpa, const lowtri_attention *call,
                     const lowtri_gradients *gradients) {
    if (sdpa->may_go_by_rows && lowtri_is_short(call, gradients))
        return lowtri_attend_short(context, call, gradients);
    return lowtri_attend_on_openmp(context, call, gradients, NULL) == LOWTRI_OK;
}

PyObject *lowtri_serve_sdpa(lowtri_context *context, PyObject *const *arguments,
                            const struct sdpa *sdpa, struct tensor_access *access) {
    lowtri_attention call;
    if (!lowtri_may_read(arguments[QUERY], &sdpa->q, access) ||
        !lowtri_may_read(arguments[KEY], &sdpa->k, access) ||
        !lowtri_may_read(arguments[VALUE], &sdpa->v, access) ||
        (sdpa->has_mask &&
         (sdpa->is_causal || !lowtri_may_read(arguments[ATTN_MASK], &sdpa->mask, access))) ||
        !lowtri_describe_sdpa(sdpa, &call) || (call.threads = (int32_t)lowtri_torch_threads()) < 0)
        return NULL;
    PyObject *out = sdpa->is_fused ? lowtri_new_like(arguments[QUERY])
                                   : lowtri_new_rows(arguments[QUERY], &sdpa->q, call.value_width);
    struct view view;
    if (out && lowtri_outline(out, &view)) {
        call.out = lowtri_view_as_tensor(&view);
        PyThreadState *thread = PyEval_SaveThread();
        const bool is_done = lowtri_run_sdpa(context, sdpa, &call, NULL);
        PyEval_RestoreThread(thread);
        if (is_done) return out;
    }
    Py_XDECREF(out);
    return NULL;
}

PyObject *lowtri_sdpa_directly(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count) {
    enum { CONTEXT = SDPA_ARGUMENTS, MAY_FUSE, COUNT };
    if (count != COUNT) return PyErr_Format(PyExc_TypeError, "expected %d arguments", COUNT);
    lowtri_context *context = lowtri_context_in(arguments[CONTEXT]);
    if (!context) return NULL;
    struct sdpa sdpa;
    if (!lowtri_outline_sdpa(arguments, &sdpa)) Py_RETURN_NONE;
    sdpa.is_fused &= arguments[MAY_FUSE] == Py_True;
    struct reader reader = {0};
    return lowtri_finish_reading(&reader,
                                 lowtri_serve_sdpa(context, arguments, &sdpa, &reader.access));
}
