#include <string.h>

#include "calls.h"
#include "context.h"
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
    CU_SEQLENS, /* which a direct call goes without */
};

/* New tokens of K or V, and the cache that they go to. */
struct transfer {
    struct view tokens, cache;
};

static const char *const names[] = {
    [K_CACHE] = "k_cache", [V_CACHE] = "v_cache", [K] = "k", [V] = "v"};

/* `tokens` and `cache` are places among the arguments. */
static bool read_transfer(struct reader *reader, PyObject *const *arguments, int tokens, int cache,
                          int traits, struct transfer *each) {
    if (!lowtri_read_rows(reader, names[tokens], arguments[tokens], traits, &each->tokens) ||
        !lowtri_read_rows(reader, names[cache], arguments[cache], ROWS_STORED | ROWS_WRITTEN,
                          &each->cache))
        return false;
    const int64_t *new = each->tokens.shape, heads = each->cache.shape[HEADS];
    const int64_t width = lowtri_view_width(&each->cache);
    return (new[HEADS] == heads &&new[WIDTH] == width &&width) ||
           lowtri_refuse("%s has %lld heads of width %lld, but %s has %lld of width %lld",
                         names[tokens], new[HEADS], new[WIDTH], names[cache], heads, width);
}

static bool check_rows(struct reader *reader, const char *name, PyObject *value,
                       const struct view *of_v, const struct view *of_k) {
    const int64_t *rows = of_k->shape;
    return memcmp(of_v->shape, rows, WIDTH * sizeof *rows) == 0 ||
           lowtri_refuse_shape(reader, name, value,
                               "but the keys have a batch of %lld, %lld heads and %lld tokens",
                               rows[BATCH], rows[HEADS], rows[TOKENS]);
}

static bool read_sizes(struct reader *reader, PyObject *const *arguments, lowtri_append *call) {
    const int traits = reader->converts && arguments[CU_SEQLENS] != Py_None ? ROWS_PACKED : 0;
    struct transfer k, v;
    if (!read_transfer(reader, arguments, K, K_CACHE, traits, &k)) return false;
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
        if (!read_transfer(reader, arguments, V, V_CACHE, traits, &v) ||
            !check_rows(reader, names[V], arguments[V], &v.tokens, &k.tokens) ||
            !check_rows(reader, names[V_CACHE], arguments[V_CACHE], &v.cache, &k.cache))
            return false;
        call->value_width = v.tokens.shape[WIDTH];
        call->v = lowtri_view_as_tensor(&v.tokens);
        call->v_cache = lowtri_view_as_tensor(&v.cache);
    }
    if (traits && !(call->cu_seqlens = lowtri_read_bounds(
                        reader, "cu_seqlens", arguments[CU_SEQLENS], call->tokens, &call->batch)))
        return false;
    if (arguments[PAGE_TABLE] != Py_None)
        return lowtri_read_pages(reader, arguments[PAGE_TABLE], &k.cache, call->batch, &call->pages,
                                 &call->keys);
    return k.cache.shape[BATCH] == call->batch ||
           lowtri_refuse("k_cache has a batch of %lld, but k has %lld", k.cache.shape[BATCH],
                         call->batch);
}

static bool read_descale(struct reader *reader, const char *name, PyObject *value,
                         const lowtri_append *call, const float **descale) {
    return value == Py_None ||
           (*descale = lowtri_read_descale(reader, name, value, call->batch, call->kv_heads));
}

/* How many values saturated, or -1. */
static int64_t append(struct reader *reader, PyObject *const *arguments) {
    const lowtri_context *context = lowtri_context_in(arguments[CONTEXT]);
    PyObject *token_lens = arguments[TOKEN_LENS];
    lowtri_append call;
    if (!context || !read_sizes(reader, arguments, &call) ||
        !(call.cache_lens =
              lowtri_read_per_sequence(reader, "cache_lens", arguments[CACHE_LENS], call.batch)) ||
        (token_lens != Py_None && !(call.token_lens = lowtri_read_per_sequence(
                                        reader, "token_lens", token_lens, call.batch))) ||
        !read_descale(reader, "k_descale", arguments[K_DESCALE], &call, &call.k_descale) ||
        !read_descale(reader, "v_descale", arguments[V_DESCALE], &call, &call.v_descale))
        return -1;
    int64_t saturated = 0;
    call.saturated = &saturated;
    const int64_t threads = reader->access.allowed && call.tokens > 1 ? lowtri_torch_threads() : 0;
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const lowtri_status status = lowtri_append_on_openmp(context, &call, threads, &error);
    PyEval_RestoreThread(thread);
    return lowtri_succeeded(status, &error) ? saturated : -1;
}

/* Where values saturate it is None, and the caller appends again, to warn. */
PyObject *lowtri_append_directly(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count) {
    if (count != CU_SEQLENS)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", CU_SEQLENS);
    struct reader reader = {0};
    return lowtri_finish_reading(&reader, append(&reader, arguments) ? NULL : Py_NewRef(Py_True));
}

PyObject *lowtri_append_converting(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                   Py_ssize_t count) {
    if (count != CU_SEQLENS + 1)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", CU_SEQLENS + 1);
    struct reader reader = {.converts = true};
    const int64_t saturated = append(&reader, arguments);
    return lowtri_finish_reading(&reader, saturated < 0 ? NULL : PyLong_FromLongLong(saturated));
}
