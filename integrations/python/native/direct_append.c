#include "context.h"
#include "direct.h"
#include "openmp.h"
#include "values.h"

enum {
    CONTEXT,
    K_CACHE,
    V_CACHE,
    K,
    V,
    CACHE_LENS,
    TOKEN_LENS,
    PAGE_TABLE,
    K_DESCALE,
    V_DESCALE,
    ARGUMENT_COUNT
};

/* New tokens of K or V, and the cache that they go to. */
struct transfer {
    struct view tokens, cache;
};

static bool read_transfer(struct reader *reader, PyObject *tokens, PyObject *cache,
                          struct transfer *transfer) {
    return lowtri_read_rows(reader, tokens, &transfer->tokens) &&
           lowtri_read_rows(reader, cache, &transfer->cache) && transfer->cache.writable &&
           transfer->tokens.shape[HEADS] == transfer->cache.shape[HEADS] &&
           transfer->tokens.shape[WIDTH] == lowtri_view_width(&transfer->cache);
}

static bool same_rows(const struct view *one, const struct view *other) {
    return one->shape[BATCH] == other->shape[BATCH] && one->shape[HEADS] == other->shape[HEADS] &&
           one->shape[TOKENS] == other->shape[TOKENS];
}

static bool read_shapes(struct reader *reader, PyObject *const *arguments, lowtri_append *call) {
    struct transfer k, v;
    if (!read_transfer(reader, arguments[K], arguments[K_CACHE], &k)) return false;
    *call = (lowtri_append){
        .size = sizeof *call,
        .batch = k.tokens.shape[BATCH],
        .kv_heads = k.tokens.shape[HEADS],
        .tokens = k.tokens.shape[TOKENS],
        .keys = k.cache.shape[TOKENS],
        .width = k.tokens.shape[WIDTH],
        .k = lowtri_view_as_tensor(&k.tokens),
        .k_cache = lowtri_view_as_tensor(&k.cache),
    };
    if (arguments[V] != Py_None || arguments[V_CACHE] != Py_None) {
        if (!read_transfer(reader, arguments[V], arguments[V_CACHE], &v) ||
            !same_rows(&v.tokens, &k.tokens) || !same_rows(&v.cache, &k.cache))
            return false;
        call->value_width = v.tokens.shape[WIDTH];
        call->v = lowtri_view_as_tensor(&v.tokens);
        call->v_cache = lowtri_view_as_tensor(&v.cache);
    }
    if (arguments[PAGE_TABLE] == Py_None) return k.cache.shape[BATCH] == call->batch;
    return lowtri_read_pages(reader, arguments[PAGE_TABLE], &k.cache, call->batch, &call->pages,
                             &call->keys);
}

static bool read_lengths(struct reader *reader, PyObject *value, const lowtri_append *call,
                         const int32_t **lengths) {
    return value == Py_None || (*lengths = lowtri_read_ints(reader, value, call->batch));
}

static bool read_descale(struct reader *reader, PyObject *value, const lowtri_append *call,
                         const float **descale) {
    return value == Py_None ||
           (*descale = lowtri_read_float_table(reader, value, call->batch, call->kv_heads));
}

static PyObject *append(struct reader *reader, PyObject *const *arguments) {
    const lowtri_context *context = lowtri_context_in(arguments[CONTEXT]);
    lowtri_append call;
    if (!context || !read_shapes(reader, arguments, &call) ||
        !read_lengths(reader, arguments[CACHE_LENS], &call, &call.cache_lens) ||
        !read_lengths(reader, arguments[TOKEN_LENS], &call, &call.token_lens) ||
        !read_descale(reader, arguments[K_DESCALE], &call, &call.k_descale) ||
        !read_descale(reader, arguments[V_DESCALE], &call, &call.v_descale))
        return NULL;
    int64_t saturated = 0;
    call.saturated = &saturated;
    const int64_t threads = reader->access.allowed && call.tokens > 1 ? lowtri_torch_threads() : 0;
    PyThreadState *thread = PyEval_SaveThread();
    const lowtri_status status = lowtri_append_on_openmp(context, &call, threads);
    PyEval_RestoreThread(thread);
    /* Python appends again, to raise the error or to warn. */
    return status == LOWTRI_OK && !saturated ? Py_NewRef(Py_True) : NULL;
}

PyObject *lowtri_append_directly(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count) {
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENT_COUNT);
    struct reader reader = {0};
    return lowtri_finish_reading(&reader, append(&reader, arguments));
}
