/* Stands in front of scaled_dot_product_attention, ahead of PyTorch's parser and dispatcher. Only
 * from here can a call go back to PyTorch's unfused path without passing through Python. */
#include "activation.h"
#include "aten.h"
#include "foreign.h"
#include "small_calls.h"

static const struct package *const package = &lowtri_activation.package;

/* As the vectorcall protocol gives it. */
struct python_call {
    PyObject *stock;
    PyObject *const *values;
    Py_ssize_t positional_count;
    PyObject *names; /* of the other values, or NULL */
};

/* Takes over the reference. A failed call counts as true, and then fails again in PyTorch. */
static bool is_true(PyObject *answer) {
    if (!answer) PyErr_Clear();
    Py_XDECREF(answer);
    return answer != Py_False;
}

/* Every argument in order, with its default. False if PyTorch should judge them itself. */
static bool parse(const struct python_call *call, PyObject **arguments) {
    static const char *const names[] = {"query",     "key",       "value", "attn_mask",
                                        "dropout_p", "is_causal", "scale", "enable_gqa"};
    static PyObject *zero;
    if ((!zero && !(zero = PyFloat_FromDouble(0))) || call->positional_count > SCALE) return false;
    PyObject *const defaults[] = {NULL, NULL, NULL, Py_None, zero, Py_False, Py_None, Py_False};
    for (Py_ssize_t i = 0; i < SDPA_ARGUMENTS; i++)
        arguments[i] = i < call->positional_count ? call->values[i] : defaults[i];
    for (Py_ssize_t i = 0; call->names && i < PyTuple_Size(call->names); i++) {
        PyObject *name = PyTuple_GetItem(call->names, i);
        Py_ssize_t place = call->positional_count;
        while (place < SDPA_ARGUMENTS && PyUnicode_CompareWithASCIIString(name, names[place]))
            place++;
        if (place == SDPA_ARGUMENTS) return false;
        arguments[place] = call->values[call->positional_count + i];
    }
    return arguments[QUERY] && arguments[KEY] && arguments[VALUE];
}

static PyObject *tuple_of(PyObject *const *values, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SetItem(tuple, i, Py_NewRef(values[i]));
    return tuple;
}

/* With no errand, a fused kernel that the call reaches decides for itself. */
static PyObject *call_pytorch(const struct python_call *call, struct errand *errand) {
    PyObject *positional = tuple_of(call->values, call->positional_count);
    PyObject *keywords = call->names ? PyDict_New() : NULL, *result = NULL;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_Size(call->names); i++)
        PyDict_SetItem(keywords, PyTuple_GetItem(call->names, i),
                       call->values[call->positional_count + i]);
    if (!PyErr_Occurred()) {
        struct errand *outer = lowtri_errand;
        lowtri_errand = errand;
        result = PyObject_Call(call->stock, positional, keywords);
        lowtri_errand = outer;
    }
    Py_XDECREF(positional);
    Py_XDECREF(keywords);
    return result;
}

static PyObject *leave_to_pytorch(const struct python_call *call) {
    return call_pytorch(call, &(struct errand){0});
}

static PyObject *ask_the_package(const struct python_call *call, PyObject *const *arguments) {
    PyObject *tuple = tuple_of(arguments, SDPA_ARGUMENTS);
    PyObject *outcome = tuple ? PyObject_Call(package->sdpa, tuple, NULL) : NULL;
    Py_XDECREF(tuple);
    if (!outcome || !PyBool_Check(outcome)) return outcome;
    return is_true(outcome) ? call_pytorch(call, NULL) : leave_to_pytorch(call);
}

/* A hook on the fused node, which by itself has no second derivative. */
PyObject *lowtri_on_gradient(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(gradient)) {
    if (lowtri_aten.grad_is_enabled()) return PyObject_CallNoArgs(package->second_order);
    Py_RETURN_NONE;
}

static bool add_gradient_hook(PyObject *out) {
    static PyObject *grad_fn, *add_hooks;
    if ((!grad_fn && !(grad_fn = PyUnicode_InternFromString("grad_fn"))) ||
        (!add_hooks && !(add_hooks = PyUnicode_InternFromString("_register_hook_dict"))))
        return false;
    PyObject *node = PyObject_GetAttr(out, grad_fn);
    if (node && node != Py_None)
        Py_XDECREF(PyObject_CallMethodObjArgs(node, add_hooks, package->hook_carrier, NULL));
    Py_XDECREF(node);
    return !PyErr_Occurred();
}

/* To lowtri's fused kernel. Without a context, or if PyTorch does not fuse it, it is a small call.
 */
static PyObject *through_pytorch(const struct python_call *call, lowtri_context *context) {
    struct errand errand = {.context = context};
    PyObject *out = call_pytorch(call, &errand);
    if (!out) return NULL;
    if (!context || !errand.has_arrived) lowtri_activation.small++;
    if (errand.has_arrived && !add_gradient_hook(out)) Py_CLEAR(out);
    return out;
}

static PyObject *hand_back_dtype(const struct python_call *call) {
    PyObject *counted = PyObject_CallFunction(package->hand_back, "s", "dtype");
    Py_XDECREF(counted);
    return counted ? leave_to_pytorch(call) : NULL;
}

/* By the sizes alone, so that both runs of a checkpoint agree with no log to tell them. */
static bool is_always_small(const struct sdpa *sdpa) {
    if (sdpa->dropout != 0) return too_small_for_python(sizes_of(sdpa), true, true);
    return sdpa->is_fused && fused_forward_is_small(sdpa);
}

static bool grad_is_wanted(PyObject *const *arguments) {
    if (!lowtri_aten.grad_is_enabled()) return false;
    for (int i = QUERY; i <= ATTN_MASK; i++) {
        if (arguments[i] != Py_None && lowtri_requires_grad(arguments[i])) return true;
    }
    return false;
}

static PyObject *serve(const struct python_call *call, PyObject *const *arguments,
                       const struct sdpa *sdpa, lowtri_context *context) {
    const struct sizes sizes = sizes_of(sdpa);
    const bool learns = grad_is_wanted(arguments);
    const bool is_small = !sdpa->is_fused && too_small_for_python(sizes, false, learns);
    const bool may_be_direct =
        !learns && sdpa->q.rank <= AXES && (sdpa->is_fused || !unfused_forward_is_small(sizes));
    if (!lowtri_all_hold(package->no_context_is_entered)) return ask_the_package(call, arguments);
    if (is_small && !may_be_direct) return through_pytorch(call, NULL);
    if (!lowtri_all_hold(package->nothing_follows)) return ask_the_package(call, arguments);
    if (may_be_direct && !is_true(PyObject_CallNoArgs(package->is_autocast))) {
        struct tensor_access access = {.has_asked = true, .allowed = true};
        PyObject *out = lowtri_serve_sdpa(context, arguments, sdpa, &access);
        lowtri_activation.served += out != NULL;
        if (out || PyErr_Occurred()) return out;
    }
    return sdpa->is_fused || is_small ? through_pytorch(call, context)
                                      : ask_the_package(call, arguments);
}

static PyObject *front(PyObject *stock, PyObject *const *values, Py_ssize_t positional_count,
                       PyObject *names) {
    const struct python_call call = {stock, values, positional_count, names};
    PyObject *arguments[SDPA_ARGUMENTS];
    /* A __torch_function__ that wants the call computed makes it again. */
    if (!parse(&call, arguments) ||
        is_true(PyObject_CallFunctionObjArgs(package->has_torch_function, arguments[QUERY],
                                             arguments[KEY], arguments[VALUE], arguments[ATTN_MASK],
                                             NULL)))
        return call_pytorch(&call, NULL);

    struct sdpa sdpa;
    if (!lowtri_outline_sdpa(arguments, &sdpa)) return ask_the_package(&call, arguments);
    sdpa.may_go_by_rows = true;
    const bool is_on = lowtri_activation.is_on;
    if (!lowtri_view_is_float(&sdpa.q))
        return is_on ? hand_back_dtype(&call) : leave_to_pytorch(&call);
    if (is_always_small(&sdpa))
        return is_on ? through_pytorch(&call, NULL) : leave_to_pytorch(&call);
    /* The package logs these, on or off, for the checkpoint that may repeat them. */
    if (sdpa.dropout != 0 || lowtri_call_may_repeat()) return ask_the_package(&call, arguments);
    lowtri_context *context = lowtri_activated_context();
    return context ? serve(&call, arguments, &sdpa, context) : leave_to_pytorch(&call);
}

PyObject *lowtri_front_of(PyObject *Py_UNUSED(module), PyObject *stock) {
    static PyMethodDef definition = {"scaled_dot_product_attention",
                                     (PyCFunction)(void (*)(void))front,
                                     METH_FASTCALL | METH_KEYWORDS, NULL};
    return PyCFunction_NewEx(&definition, stock, NULL);
}

/* ---- PyTorch's builtin function, under whatever name a program has imported it --------------- */

static PyObject *stock_builtin;

static PyObject *intercepted(PyObject *Py_UNUSED(function), PyObject *const *values,
                             size_t flagged_count, PyObject *names) {
    return front(stock_builtin, values, (Py_ssize_t)(flagged_count & PY_SSIZE_T_MAX), names);
}

/* Python tries a builtin's vectorcall slot first, and leaves it empty for one that takes a tuple.
 * Filling it keeps the function's identity and hash, by which PyTorch's compiler knows it. */
PyObject *lowtri_intercept(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct builtin_function *function;
    Py_ssize_t bytes;
    int intercepts;
    if (!PyArg_ParseTuple(arguments, "O!np", &PyCFunction_Type, &function, &bytes, &intercepts))
        return NULL;
    if (bytes != sizeof *function ||
        PyCFunction_GetFlags(&function->head) != (METH_VARARGS | METH_KEYWORDS))
        Py_RETURN_NONE; /* the fused kernels still meet its calls */
    if (!stock_builtin && !(stock_builtin = PyCFunction_NewEx(function->definition, function->self,
                                                              function->module)))
        return NULL;
    function->vectorcall = intercepts ? intercepted : NULL;
    Py_RETURN_NONE;
}
