/* Attention, its backward pass, its inspection, and the merge of its results. */
#include <string.h>

#include "calls.h"
#include "context.h"
#include "openmp.h"
#include "rules.h"

/* ---- Results: the output, the LSE and their like --------------------------------------------- */

/* What they have their kind, type and shape from: Q, or a part to merge. */
struct model {
    PyObject *object;
    const struct view *view;
    int64_t width;
    int traits;
};

static struct model model_of(const struct request *request) {
    const lowtri_attention *call = &request->call;
    return (struct model){request->q, &request->q_view, call->value_width,
                          call->cu_seqlens_q ? ROWS_PACKED : 0};
}

static bool read_output(struct reader *reader, const char *name, PyObject *value, int traits,
                        const struct model *model, lowtri_tensor *tensor) {
    const int64_t *rows = model->view->shape;
    struct view view;
    if (!lowtri_read_rows(reader, name, value, traits | model->traits, &view)) return false;
    *tensor = lowtri_view_as_tensor(&view);
    if (memcmp(view.shape, rows, WIDTH * sizeof *rows) == 0 && view.shape[WIDTH] == model->width)
        return true;
    return view.rank == 3
               ? lowtri_refuse_shape(reader, name, value, "not (%lld, %lld, %lld)", rows[TOKENS],
                                     rows[HEADS], model->width)
               : lowtri_refuse_shape(reader, name, value, "not (%lld, %lld, %lld, %lld)",
                                     rows[BATCH], rows[HEADS], rows[TOKENS], model->width);
}

/* [batch, heads, queries], or with no batch if the model has none. */
static float *read_lse(struct reader *reader, const char *name, PyObject *value,
                       const struct model *model) {
    const int64_t *rows = model->view->shape;
    struct view view;
    float *lse = (float *)lowtri_read_floats(reader, name, value, &view);
    if (!lse || (view.rank == model->view->rank - 1 &&
                 memcmp(&view.shape[HEADS], rows, WIDTH * sizeof *rows) == 0))
        return lse;
    lowtri_refuse_shape(
        reader, name, value, model->view->rank == 3 ? "not (%lld, %lld)" : "not (%lld, %lld, %lld)",
        rows[AXES - model->view->rank], rows[AXES - model->view->rank + 1], rows[TOKENS]);
    return NULL;
}

/* The user's choices for the results of attention or a merge. */
struct wishes {
    PyObject *out; /* or None */
    int returns_lse, token_major;
};

static PyObject *new_output(struct reader *reader, const struct model *model, int token_major) {
    if (!reader->converts && model->view->rank == AXES)
        return lowtri_new_output(model->object, model->view, model->width, token_major);
    return Py_XNewRef(
        lowtri_convert(reader, "new_output", "OLi", model->object, model->width, token_major));
}

static PyObject *new_lse(struct reader *reader, const struct model *model) {
    if (!reader->converts && model->view->rank == AXES)
        return lowtri_new_lse(model->object, model->view);
    return Py_XNewRef(lowtri_convert(reader, "new_lse", "(O)", model->object));
}

/* Points a call at its results, and returns what the user will get. */
static PyObject *make_results(struct reader *reader, const struct model *model,
                              struct wishes wishes, lowtri_tensor *out, float **lse) {
    PyObject *rows = wishes.out == Py_None ? new_output(reader, model, wishes.token_major)
                                           : Py_NewRef(wishes.out);
    if (rows && !read_output(reader, "out", rows, ROWS_WRITTEN, model, out)) Py_CLEAR(rows);
    if (!rows || !wishes.returns_lse) return rows;
    PyObject *sums = new_lse(reader, model);
    PyObject *both =
        sums && (*lse = read_lse(reader, "lse", sums, model)) ? PyTuple_Pack(2, rows, sums) : NULL;
    Py_XDECREF(sums);
    Py_DECREF(rows);
    return both;
}

/* ---- Both passes ----------------------------------------------------------------------------- */

static bool run(PyObject *capsule, struct request *request, const lowtri_gradients *gradients,
                PyObject *threads) {
    lowtri_context *context = lowtri_context_in(capsule);
    lowtri_attention *call = &request->call;
    const bool on_torch = !lowtri_is_array(request->q);
    if (!context) return false;
    if (threads != Py_None) {
        if (!lowtri_read_integer(&request->reader, "threads", threads, 1, LOWTRI_MAX_THREADS,
                                 &call->threads))
            return false;
    } else if (on_torch && (call->threads = (int32_t)lowtri_torch_threads()) < 0) {
        return false;
    }
    lowtri_error error;
    return lowtri_succeeded(lowtri_attend_without_gil(context, call, gradients, on_torch, &error),
                            &error);
}

static PyObject *attend(PyObject *const *arguments, Py_ssize_t count, bool converts) {
    enum { CONTEXT, Q, K, V, RULES, OUT, RETURN_LSE, THREADS, TOKEN_MAJOR, COUNT };
    if (count != COUNT) return PyErr_Format(PyExc_TypeError, "expected %d arguments", COUNT);
    struct wishes wishes = {.out = arguments[OUT]};
    if ((wishes.returns_lse = PyObject_IsTrue(arguments[RETURN_LSE])) < 0 ||
        (wishes.token_major = PyObject_IsTrue(arguments[TOKEN_MAJOR])) < 0)
        return NULL;
    struct request request = {.reader.converts = converts,
                              .q = arguments[Q],
                              .k = arguments[K],
                              .v = arguments[V],
                              .rules = arguments[RULES]};
    PyObject *result = NULL;
    if (lowtri_read_request(&request)) {
        const struct model model = model_of(&request);
        result =
            make_results(&request.reader, &model, wishes, &request.call.out, &request.call.lse);
    }
    if (result && !run(arguments[CONTEXT], &request, NULL, arguments[THREADS])) Py_CLEAR(result);
    return lowtri_finish_reading(&request.reader, result);
}

PyObject *lowtri_attend_directly(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count) {
    return attend(arguments, count, false);
}

PyObject *lowtri_attend_converting(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                   Py_ssize_t count) {
    return attend(arguments, count, true);
}

static bool read_results(struct request *request, PyObject *results, lowtri_gradients *gradients) {
    struct reader *reader = &request->reader;
    const struct model model = model_of(request);
    PyObject *out, *lse, *d_out, *d_lse;
    return PyArg_Parse(results, "(OOOO)", &out, &lse, &d_out, &d_lse) &&
           read_output(reader, "out", out, 0, &model, &request->call.out) &&
           (request->call.lse = read_lse(reader, "lse", lse, &model)) &&
           read_output(reader, "d_out", d_out, 0, &model, &gradients->d_out) &&
           (d_lse == Py_None || (gradients->d_lse = read_lse(reader, "d_lse", d_lse, &model)));
}

/* The package has made these, each in the shape of its input. */
static bool read_gradients(struct request *request, PyObject *into, lowtri_gradients *gradients) {
    enum { D_Q, D_K, D_V, D_BIAS, D_SINKS, COUNT };
    static const char *const names[] = {"d_q", "d_k", "d_v", "d_bias", "d_sinks"};
    lowtri_tensor *tensors[] = {&gradients->d_q, &gradients->d_k, &gradients->d_v,
                                &gradients->d_bias};
    for (int i = 0; i < COUNT; i++) {
        PyObject *value = PyTuple_GetItem(into, i);
        if (value == Py_None) continue;
        const bool is_packed = i == D_Q ? request->call.cu_seqlens_q : request->call.cu_seqlens_k;
        const int traits = ROWS_WRITTEN | (is_packed ? ROWS_PACKED : 0);
        struct view view;
        if (!value ||
            !(i < D_BIAS ? lowtri_read_rows(&request->reader, names[i], value, traits, &view)
                         : lowtri_read_array(&request->reader, names[i], value, &view)))
            return false;
        if (i == D_SINKS)
            gradients->d_sinks = (float *)view.data;
        else if (i < D_BIAS || !lowtri_view_is_empty(&view)) /* which has no entry to sum into */
            *tensors[i] = lowtri_view_as_tensor(&view);
    }
    return true;
}

PyObject *lowtri_call_backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct request request = {.reader.converts = true, .is_backward = true};
    lowtri_gradients gradients = {.size = sizeof gradients};
    PyObject *capsule, *results, *into, *threads;
    const bool is_done =
        PyArg_ParseTuple(arguments, "OOOOOOOO", &capsule, &request.q, &request.k, &request.v,
                         &request.rules, &results, &into, &threads) &&
        lowtri_read_request(&request) && read_results(&request, results, &gradients) &&
        read_gradients(&request, into, &gradients) && run(capsule, &request, &gradients, threads);
    return lowtri_finish_reading(&request.reader, is_done ? Py_NewRef(Py_None) : NULL);
}

/* ---- Inspection ------------------------------------------------------------------------------ */

PyObject *lowtri_call_sizes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct request request = {.reader.converts = true};
    const lowtri_attention *call = &request.call;
    int is_backward;
    if (!PyArg_ParseTuple(arguments, "OOOOp", &request.q, &request.k, &request.v, &request.rules,
                          &is_backward))
        return NULL;
    request.is_backward = is_backward;
    PyObject *sizes = lowtri_read_sizes(&request)
                          ? Py_BuildValue("LLLLL", call->batch, call->heads, call->kv_heads,
                                          call->queries, call->keys)
                          : NULL;
    return lowtri_finish_reading(&request.reader, sizes);
}

/* Takes the GIL back after a call. */
static bool ended_well(PyThreadState *thread, lowtri_status status, const lowtri_error *error) {
    PyEval_RestoreThread(thread);
    return lowtri_succeeded(status, error);
}

PyObject *lowtri_call_weights(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct request request = {.reader.converts = true};
    lowtri_context *context;
    PyObject *capsule, *triples, *flat, *result = NULL;
    struct view rows, weights;
    if (PyArg_ParseTuple(arguments, "OOOOOOO", &capsule, &request.q, &request.k, &request.v,
                         &request.rules, &triples, &flat) &&
        (context = lowtri_context_in(capsule)) && lowtri_read_request(&request) &&
        lowtri_read_array(&request.reader, "rows", triples, &rows) &&
        lowtri_read_array(&request.reader, "weights", flat, &weights)) {
        lowtri_error error;
        PyThreadState *thread = PyEval_SaveThread();
        const lowtri_status status =
            lowtri_weights(context, &request.call, (const lowtri_row *)rows.data,
                           rows.shape[TOKENS], (float *)weights.data, &error);
        if (ended_well(thread, status, &error)) result = Py_NewRef(Py_None);
    }
    return lowtri_finish_reading(&request.reader, result);
}

PyObject *lowtri_call_count(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct request request = {.reader.converts = true};
    lowtri_context *context;
    PyObject *capsule, *result = NULL;
    if (PyArg_ParseTuple(arguments, "OOOOO", &capsule, &request.q, &request.k, &request.v,
                         &request.rules) &&
        (context = lowtri_context_in(capsule)) && lowtri_read_request(&request)) {
        lowtri_counts counts = {.size = sizeof counts};
        lowtri_error error;
        PyThreadState *thread = PyEval_SaveThread();
        if (ended_well(thread, lowtri_count(context, &request.call, &counts, &error), &error))
            result = Py_BuildValue("LLLLLL", counts.allowed_pairs, counts.forbidden_pairs,
                                   counts.computed_pairs, counts.computed_tiles,
                                   counts.skipped_tiles, counts.shared_pairs);
    }
    return lowtri_finish_reading(&request.reader, result);
}

/* ---- Merging --------------------------------------------------------------------------------- */

/* From a list of (name, out, lse). The first part is the model. */
static bool read_parts(struct reader *reader, PyObject *list, struct model *model,
                       struct view *first, lowtri_part *parts) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        const char *name;
        PyObject *out, *lse;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "sOO", &name, &out, &lse)) return false;
        if (i == 0) {
            if (!lowtri_read_rows(reader, name, out, model->traits, first)) return false;
            *model = (struct model){out, first, first->shape[WIDTH], model->traits};
        }
        if (!read_output(reader, name, out, 0, model, &parts[i].out) ||
            !(parts[i].lse = read_lse(reader, name, lse, model)))
            return false;
    }
    if (!model->view) lowtri_refuse("parts is empty");
    return model->view;
}

static PyObject *merge(struct reader *reader, PyObject *capsule, const struct model *model,
                       PyObject *sinks, struct wishes wishes, lowtri_merge *call) {
    const lowtri_context *context = lowtri_context_in(capsule);
    call->batch = model->view->shape[BATCH];
    call->heads = model->view->shape[HEADS];
    call->queries = model->view->shape[TOKENS];
    call->value_width = model->width;
    if (!context || (sinks != Py_None && !(call->sinks = lowtri_read_per_head(
                                               reader, "sinks", sinks, call->batch, call->heads))))
        return NULL;
    PyObject *result = make_results(reader, model, wishes, &call->out, &call->lse);
    if (!result) return NULL;
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    if (!ended_well(thread, lowtri_merge_parts(context, call, &error), &error)) Py_CLEAR(result);
    return result;
}

PyObject *lowtri_call_merge(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *list, *sinks, *result = NULL;
    struct wishes wishes = {0};
    int is_packed;
    if (!PyArg_ParseTuple(arguments, "OO!pOOp", &capsule, &PyList_Type, &list, &is_packed, &sinks,
                          &wishes.out, &wishes.returns_lse))
        return NULL;
    lowtri_part *parts = PyMem_Calloc((size_t)PyList_Size(list), sizeof *parts);
    if (!parts) return PyErr_NoMemory();
    lowtri_merge call = {.size = sizeof call, .parts = parts, .part_count = PyList_Size(list)};
    struct reader reader = {.converts = true};
    struct model model = {.traits = is_packed ? ROWS_PACKED : 0};
    struct view first;
    if (read_parts(&reader, list, &model, &first, parts))
        result = merge(&reader, capsule, &model, sinks, wishes, &call);
    PyMem_Free(parts);
    return lowtri_finish_reading(&reader, result);
}
