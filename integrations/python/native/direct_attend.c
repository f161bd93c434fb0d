#include <string.h>

#include "context.h"
#include "direct.h"
#include "openmp.h"
#include "rules.h"

enum { CONTEXT, Q, K, V, RULES, OUT, RETURN_LSE, THREADS, TOKEN_MAJOR, COUNT };

/* What a call is read into. */
struct request {
    struct reader reader;
    struct view q;
    lowtri_attention call;
    PyObject *out; /* the user's, or None */
    bool returns_lse, token_major;
};

static bool read_shapes(struct request *request, PyObject *const *arguments, PyObject *page_table) {
    struct reader *reader = &request->reader;
    const struct view *q = &request->q;
    lowtri_attention *call = &request->call;
    struct view k, v;
    if (!lowtri_read_rows(reader, arguments[Q], &request->q) ||
        !lowtri_read_rows(reader, arguments[K], &k) ||
        !lowtri_read_rows(reader, arguments[V], &v) || !lowtri_view_is_float(q) ||
        !lowtri_describe_rows(q, &k, &v, call))
        return false;
    if (page_table && page_table != Py_None)
        return lowtri_read_pages(reader, page_table, &k, call->batch, &call->pages, &call->keys);
    return k.shape[BATCH] == call->batch || k.shape[BATCH] == 1;
}

static bool read_threads(struct request *request, PyObject *threads) {
    lowtri_attention *call = &request->call;
    if (threads != Py_None) return lowtri_read_int(threads, 1, &call->threads);
    if (request->q.is_tensor) call->threads = (int32_t)lowtri_torch_threads();
    return call->threads >= 0;
}

static bool read_outputs(struct request *request, PyObject *out, PyObject *lse) {
    lowtri_attention *call = &request->call;
    const int64_t shape[AXES] = {call->batch, call->heads, call->queries, call->value_width};
    struct view view;
    if (!lowtri_read_rows(&request->reader, out, &view) || !view.writable ||
        memcmp(view.shape, shape, sizeof shape) != 0)
        return false;
    call->out = lowtri_view_as_tensor(&view);
    if (lse == Py_None) return true;
    if (!lowtri_view(lse, &request->reader.access, &view)) return false;
    call->lse = (float *)view.data;
    return true;
}

static PyObject *run(struct request *request, PyObject *const *arguments) {
    lowtri_context *context = lowtri_context_in(arguments[CONTEXT]);
    if (!context) return NULL;
    const struct view *q = &request->q;
    PyObject *out =
        request->out != Py_None
            ? Py_NewRef(request->out)
            : lowtri_new_output(arguments[Q], q, request->call.value_width, request->token_major);
    if (!out) return NULL;
    PyObject *lse = request->returns_lse ? lowtri_new_lse(arguments[Q], q) : Py_NewRef(Py_None);
    PyObject *result = NULL;
    if (lse && read_outputs(request, out, lse) &&
        lowtri_attend_without_gil(context, &request->call, NULL, q->is_tensor, NULL) == LOWTRI_OK)
        result = request->returns_lse ? PyTuple_Pack(2, out, lse) : Py_NewRef(out);
    Py_XDECREF(lse);
    Py_DECREF(out);
    return result;
}

PyObject *lowtri_attend_directly(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count) {
    if (count != COUNT) return PyErr_Format(PyExc_TypeError, "expected %d arguments", COUNT);
    struct request request = {.out = arguments[OUT],
                              .returns_lse = arguments[RETURN_LSE] == Py_True,
                              .token_major = arguments[TOKEN_MAJOR] == Py_True};
    PyObject *rules = arguments[RULES];
    const bool usual =
        PyDict_Check(rules) && PyBool_Check(arguments[RETURN_LSE]) &&
        PyBool_Check(arguments[TOKEN_MAJOR]) &&
        read_shapes(&request, arguments, PyDict_GetItemString(rules, "page_table")) &&
        lowtri_read_rules(&request.reader, rules, &request.call) &&
        read_threads(&request, arguments[THREADS]);
    return lowtri_finish_reading(&request.reader, usual ? run(&request, arguments) : NULL);
}
