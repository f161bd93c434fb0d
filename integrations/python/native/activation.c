#include "activation.h"

#include "aten.h"
#include "context.h"

struct activation lowtri_activation;
_Thread_local struct errand *lowtri_errand;

/* Probes, for lowtri_all_hold. */
static struct { PyObject *in_no_backward_or_hooks, *in_no_function, *in_inference_mode; } regions;

/* Contexts by thread, and under None that of the other threads. They live as long as the process.
 */
static PyObject *activated;

bool lowtri_all_hold(PyObject *probes) {
    for (Py_ssize_t i = PyTuple_Size(probes) - 1; i >= 0; i--) {
        PyObject *probe = PyTuple_GetItem(probes, i);
        PyObject *answer = PyObject_CallNoArgs(PyTuple_GetItem(probe, 0));
        const int holds =
            answer ? PyObject_RichCompareBool(answer, PyTuple_GetItem(probe, 1), Py_EQ) : -1;
        Py_XDECREF(answer);
        if (holds < 0) PyErr_Clear();
        if (holds != 1) return false;
    }
    return true;
}

PyObject *lowtri_use_regions(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "OOO", &regions.in_no_backward_or_hooks,
                          &regions.in_no_function, &regions.in_inference_mode))
        return NULL;
    Py_INCREF(arguments);
    Py_RETURN_NONE;
}

bool lowtri_call_may_repeat(void) {
    return !lowtri_all_hold(regions.in_no_backward_or_hooks) ||
           !(lowtri_all_hold(regions.in_no_function) || lowtri_all_hold(regions.in_inference_mode));
}

PyObject *lowtri_may_repeat(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(no_arguments)) {
    return PyBool_FromLong(lowtri_call_may_repeat());
}

PyObject *lowtri_switch_to(PyObject *Py_UNUSED(module), PyObject *contexts) {
    PyObject *former = activated;
    activated = Py_NewRef(contexts);
    lowtri_activation.is_on = PyDict_Size(contexts) > 0;
    Py_XDECREF(former);
    Py_RETURN_NONE;
}

lowtri_context *lowtri_activated_context(void) {
    if (!lowtri_activation.is_on) return NULL;
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    PyObject *own = thread ? PyDict_GetItem(activated, thread) : NULL;
    Py_XDECREF(thread);
    return lowtri_context_in(own ? own : PyDict_GetItem(activated, Py_None));
}

PyObject *lowtri_register_kernels(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct package *package = &lowtri_activation.package;
    PyObject *find, *context;
    if (!PyArg_ParseTuple(arguments, "OO(OOOO)(OOOOO)", &find, &context,
                          &package->has_torch_function, &package->is_autocast,
                          &package->nothing_follows, &package->no_context_is_entered,
                          &package->sdpa, &package->fused_context, &package->hand_back,
                          &package->second_order, &package->hook_carrier) ||
        !(package->backward_context = lowtri_context_in(context)) || !lowtri_find_aten(find))
        return NULL;
    Py_INCREF(arguments);
    if (lowtri_register_fused_kernels()) Py_RETURN_NONE;
    return PyErr_Format(PyExc_RuntimeError, "PyTorch refused lowtri's kernels");
}

PyObject *lowtri_unregister_kernels(PyObject *Py_UNUSED(module),
                                    PyObject *Py_UNUSED(no_arguments)) {
    lowtri_unregister_fused_kernels();
    Py_RETURN_NONE;
}

PyObject *lowtri_kernel_counts(PyObject *Py_UNUSED(module), PyObject *reset) {
    const long long served = lowtri_activation.served, small = lowtri_activation.small;
    if (reset == Py_True) {
        lowtri_activation.served -= served;
        lowtri_activation.small -= small;
    }
    return Py_BuildValue("LL", served, small);
}
