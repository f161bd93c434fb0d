/* lowtri._native: the functions of lowtri.h, each run without the GIL. _native.pyi lists them. */
#include "activation.h"
#include "calls.h"
#include "context.h"
#include "openmp.h"
#include "rules.h"
#include "tables.h"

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
    if (!lowtri_succeeded(lowtri_context_create(&options, &context, &error), &error)) return NULL;
    PyObject *capsule = PyCapsule_New(context, CONTEXT_CAPSULE, destroy_context);
    if (!capsule) lowtri_context_destroy(context);
    return capsule;
}

/* Returns why it failed, or None. The reason quotes a path, which need not be UTF-8. */
static PyObject *save_recording(PyObject *Py_UNUSED(module), PyObject *capsule) {
    lowtri_context *context = lowtri_context_in(capsule);
    if (!context) return NULL;
    lowtri_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const lowtri_status status = lowtri_save_recording(context, &error);
    PyEval_RestoreThread(thread);
    return status == LOWTRI_OK ? Py_NewRef(Py_None) : PyUnicode_DecodeFSDefault(error.message);
}

static PyObject *list_of_names(const char *const *names) {
    Py_ssize_t count = 0;
    while (names[count]) count++;
    PyObject *tuple = lowtri_tuple_of(names, count), *list = tuple ? PySequence_List(tuple) : NULL;
    Py_XDECREF(tuple);
    return list;
}

static PyObject *info(PyObject *Py_UNUSED(module), PyObject *capsule) {
    lowtri_context *context = lowtri_context_in(capsule);
    if (!context) return NULL;
    lowtri_info facts = {.size = sizeof facts};
    lowtri_error error;
    if (!lowtri_succeeded(lowtri_context_info(context, &facts, &error), &error)) return NULL;
    /* A path, and a reason that quotes one, need not be UTF-8. */
    return Py_BuildValue(
        "{ss sN ss sN sL ss s{sN ss sN}}", "version", facts.version, "cpu",
        PyUnicode_DecodeFSDefault(facts.cpu), "isa", facts.isa, "usable_isas",
        list_of_names(facts.usable_isas), "threads", (long long)facts.threads, "precision",
        facts.precision, "profile", "path", PyUnicode_DecodeFSDefault(facts.profile_path), "status",
        facts.profile_status, "reason", PyUnicode_DecodeFSDefault(facts.profile_reason));
}

#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

static PyMethodDef functions[] = {
    {"use_numpy", lowtri_use_numpy, METH_VARARGS, NULL},
    {"use_torch", lowtri_use_torch, METH_VARARGS, NULL},
    {"use_openmp", lowtri_use_openmp, METH_O, NULL},
    {"tier_names", lowtri_tier_names, METH_NOARGS, NULL},
    {"precisions", lowtri_precisions, METH_NOARGS, NULL},
    {"rule_types", lowtri_rule_types, METH_NOARGS, NULL},
    {"format_row", lowtri_format_row, METH_O, NULL},
    {"widen", lowtri_widen_array, METH_VARARGS, NULL},
    {"create_context", create_context, METH_VARARGS, NULL},
    {"save_recording", save_recording, METH_O, NULL},
    {"info", info, METH_O, NULL},
    {"attend", FAST(lowtri_attend_converting), NULL},
    {"attend_directly", FAST(lowtri_attend_directly), NULL},
    {"sdpa_directly", FAST(lowtri_sdpa_directly), NULL},
    {"append", FAST(lowtri_append_converting), NULL},
    {"append_directly", FAST(lowtri_append_directly), NULL},
    {"sizes", lowtri_call_sizes, METH_VARARGS, NULL},
    {"backward", lowtri_call_backward, METH_VARARGS, NULL},
    {"weights", lowtri_call_weights, METH_VARARGS, NULL},
    {"count", lowtri_call_count, METH_VARARGS, NULL},
    {"merge", lowtri_call_merge, METH_VARARGS, NULL},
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
