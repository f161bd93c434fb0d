/* lowtri._native: the functions of lowtri.h, each run without the GIL. _native.pyi lists them. */
#include "activation.h"
#include "context.h"
#include "descriptor.h"
#include "direct.h"
#include "openmp.h"
#include "tables.h"
#include "view.h"

static PyObject *raise_status(lowtri_status status, const lowtri_error *error) {
    PyObject *type = status == LOWTRI_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_ValueError;
    return PyErr_Format(type, "%s", error->message);
}

/* Takes the GIL back after a call, and turns its status into None or an exception. */
static PyObject *finish(PyThreadState *thread, lowtri_status status, const lowtri_error *error) {
    PyEval_RestoreThread(thread);
    return status == LOWTRI_OK ? Py_NewRef(Py_None) : raise_status(status, error);
}

/* ---- Converters for PyArg_ParseTuple's "O&" -------------------------------------------------- */

static int to_context(PyObject *capsule, void *context) {
    *(lowtri_context **)context = lowtri_context_in(capsule);
    return *(lowtri_context **)context != NULL;
}

static int to_attention(PyObject *fields, void *call) {
    return lowtri_read_attention(fields, call);
}

static int to_pointer(PyObject *array, void *pointer) {
    return lowtri_read_pointer(array, pointer);
}

/* ---- Contexts -------------------------------------------------------------------------------- */

static void destroy_context(PyObject *capsule) {
    lowtri_context_destroy(lowtri_context_in(capsule));
}

static PyObject *create_context(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_options options = {.size = sizeof options};
    long long threads;
    if (!PyArg_ParseTuple(arguments, "zyLz", &options.isa, &options.profile, &threads,
                          &options.precision))
        return NULL;
    options.threads = threads;
    if (!options.profile[0]) options.profile = NULL;

    /* The GIL stays held: this reads the environment, which another Python thread could change. */
    lowtri_context *context;
    lowtri_error error;
    lowtri_status status = lowtri_context_create(&options, &context, &error);
    if (status != LOWTRI_OK) return raise_status(status, &error);
    PyObject *capsule = PyCapsule_New(context, CONTEXT_CAPSULE, destroy_context);
    if (!capsule) lowtri_context_destroy(context);
    return capsule;
}

/* Returns why it failed, or None. The reason quotes a path, which need not be UTF-8. */
static PyObject *save_recording(PyObject *Py_UNUSED(module), PyObject *capsule) {
    lowtri_context *context;
    if (!to_context(capsule, &context)) return NULL;
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const lowtri_status status = lowtri_save_recording(context, &error);
    PyEval_RestoreThread(thread);
    return status == LOWTRI_OK ? Py_NewRef(Py_None) : PyUnicode_DecodeFSDefault(error.message);
}

static PyObject *list_of_names(const char *const *names) {
    Py_ssize_t count = 0;
    while (names[count]) count++;
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *name = PyUnicode_FromString(names[i]);
        if (!name || PyList_SetItem(list, i, name) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *info(PyObject *Py_UNUSED(module), PyObject *capsule) {
    lowtri_context *context;
    if (!to_context(capsule, &context)) return NULL;
    lowtri_info facts = {.size = sizeof facts};
    lowtri_error error;
    lowtri_status status = lowtri_context_info(context, &facts, &error);
    if (status != LOWTRI_OK) return raise_status(status, &error);
    /* A path, and a reason that quotes one, need not be UTF-8. */
    return Py_BuildValue(
        "{ss sN ss sN sL ss s{sN ss sN}}", "version", facts.version, "cpu",
        PyUnicode_DecodeFSDefault(facts.cpu), "isa", facts.isa, "usable_isas",
        list_of_names(facts.usable_isas), "threads", (long long)facts.threads, "precision",
        facts.precision, "profile", "path", PyUnicode_DecodeFSDefault(facts.profile_path), "status",
        facts.profile_status, "reason", PyUnicode_DecodeFSDefault(facts.profile_reason));
}

/* ---- Calls ----------------------------------------------------------------------------------- */

static PyObject *attend(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_context *context;
    lowtri_attention call;
    int on_openmp;
    if (!PyArg_ParseTuple(arguments, "O&O&p", to_context, &context, to_attention, &call,
                          &on_openmp))
        return NULL;
    lowtri_error error;
    const lowtri_status status = lowtri_attend_without_gil(context, &call, NULL, on_openmp, &error);
    return status == LOWTRI_OK ? Py_NewRef(Py_None) : raise_status(status, &error);
}

static PyObject *backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_context *context;
    lowtri_attention call;
    PyObject *fields;
    lowtri_gradients gradients;
    int on_openmp;
    if (!PyArg_ParseTuple(arguments, "O&O&Op", to_context, &context, to_attention, &call, &fields,
                          &on_openmp) ||
        !lowtri_read_gradients(fields, &gradients))
        return NULL;
    lowtri_error error;
    const lowtri_status status =
        lowtri_attend_without_gil(context, &call, &gradients, on_openmp, &error);
    return status == LOWTRI_OK ? Py_NewRef(Py_None) : raise_status(status, &error);
}

static PyObject *weights(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_context *context;
    lowtri_attention call;
    void *rows, *out;
    long long row_count;
    if (!PyArg_ParseTuple(arguments, "O&O&O&LO&", to_context, &context, to_attention, &call,
                          to_pointer, &rows, &row_count, to_pointer, &out))
        return NULL;
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    return finish(thread, lowtri_weights(context, &call, rows, row_count, out, &error), &error);
}

static PyObject *count(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_context *context;
    lowtri_attention call;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_context, &context, to_attention, &call))
        return NULL;
    lowtri_counts counts = {.size = sizeof counts};
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    lowtri_status status = lowtri_count(context, &call, &counts, &error);
    PyEval_RestoreThread(thread);
    if (status != LOWTRI_OK) return raise_status(status, &error);
    return Py_BuildValue("LLLLLL", (long long)counts.allowed_pairs,
                         (long long)counts.forbidden_pairs, (long long)counts.computed_pairs,
                         (long long)counts.computed_tiles, (long long)counts.skipped_tiles,
                         (long long)counts.shared_pairs);
}

static PyObject *cache_append(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_context *context;
    PyObject *fields;
    lowtri_append call;
    if (!PyArg_ParseTuple(arguments, "O&O", to_context, &context, &fields) ||
        !lowtri_read_append(fields, &call))
        return NULL;
    int64_t saturated = 0;
    call.saturated = &saturated;
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const lowtri_status status = lowtri_cache_append(context, &call, &error);
    PyEval_RestoreThread(thread);
    return status == LOWTRI_OK ? PyLong_FromLongLong(saturated) : raise_status(status, &error);
}

static PyObject *merge(PyObject *Py_UNUSED(module), PyObject *arguments) {
    lowtri_context *context;
    PyObject *fields, *list;
    lowtri_merge call;
    if (!PyArg_ParseTuple(arguments, "O&OO!", to_context, &context, &fields, &PyList_Type, &list) ||
        !lowtri_read_merge(fields, &call))
        return NULL;
    call.part_count = PyList_Size(list);
    lowtri_part *parts = PyMem_Calloc((size_t)call.part_count, sizeof *parts);
    if (!parts) return PyErr_NoMemory();
    call.parts = parts;

    bool complete = true;
    for (int64_t i = 0; complete && i < call.part_count; i++)
        complete = lowtri_read_part(PyList_GetItem(list, i), &parts[i]);
    PyObject *result = NULL;
    if (complete) {
        lowtri_error error;
        PyThreadState *thread = PyEval_SaveThread();
        result = finish(thread, lowtri_merge_parts(context, &call, &error), &error);
    }
    PyMem_Free(parts);
    return result;
}

static PyMethodDef functions[] = {
    {"use_numpy", lowtri_use_numpy, METH_VARARGS, NULL},
    {"use_torch", lowtri_use_torch, METH_VARARGS, NULL},
    {"use_openmp", lowtri_use_openmp, METH_O, NULL},
    {"tier_names", lowtri_tier_names, METH_NOARGS, NULL},
    {"format_row", lowtri_format_row, METH_O, NULL},
    {"widen", lowtri_widen_array, METH_VARARGS, NULL},
    {"create_context", create_context, METH_VARARGS, NULL},
    {"save_recording", save_recording, METH_O, NULL},
    {"info", info, METH_O, NULL},
    {"attend", attend, METH_VARARGS, NULL},
    {"backward", backward, METH_VARARGS, NULL},
    {"weights", weights, METH_VARARGS, NULL},
    {"count", count, METH_VARARGS, NULL},
    {"cache_append", cache_append, METH_VARARGS, NULL},
    {"merge", merge, METH_VARARGS, NULL},
    {"attend_directly", (PyCFunction)(void (*)(void))lowtri_attend_directly, METH_FASTCALL, NULL},
    {"sdpa_directly", (PyCFunction)(void (*)(void))lowtri_sdpa_directly, METH_FASTCALL, NULL},
    {"append_directly", (PyCFunction)(void (*)(void))lowtri_append_directly, METH_FASTCALL, NULL},
    {"use_regions", lowtri_use_regions, METH_VARARGS, NULL},
    {"may_repeat", lowtri_may_repeat, METH_NOARGS, NULL},
    {"register_kernels", lowtri_register_kernels, METH_VARARGS, NULL},
    {"unregister_kernels", lowtri_unregister_kernels, METH_NOARGS, NULL},
    {"switch_to", lowtri_switch_to, METH_O, NULL},
    {"kernel_counts", lowtri_kernel_counts, METH_O, NULL},
    {"intercept", lowtri_intercept, METH_VARARGS, NULL},
    {"front_of", lowtri_front_of, METH_O, NULL},
    {"on_gradient", lowtri_on_gradient, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "lowtri._native",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
