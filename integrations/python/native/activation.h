/* activate(), in C. Python's calls are met in front of PyTorch's function (front.c). Graphs, and
 * the calls that need a gradient, are met in PyTorch's fused CPU kernels (fused.c), under its own
 * autograd node. This is the state that the two share. _native.pyi describes the functions. */
#ifndef LOWTRI_PYTHON_ACTIVATION_H
#define LOWTRI_PYTHON_ACTIVATION_H

#include <Python.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "lowtri.h"

/* What the package hands over. It is kept for ever. */
struct package {
    PyObject *has_torch_function, *is_autocast, *nothing_follows, *no_context_is_entered;
    PyObject *sdpa, *fused_context, *hand_back, *second_order, *hook_carrier;
    lowtri_context *backward_context; /* one whose precision is the default */
};

extern struct activation {
    struct package package;
    atomic_bool is_on;
    _Atomic int64_t served, small;
} lowtri_activation;

/* What front.c has decided about the call that it is passing through PyTorch. */
struct errand {
    lowtri_context *context; /* NULL for PyTorch's kernel */
    bool has_arrived;
};

extern _Thread_local struct errand *lowtri_errand;

/* These need the GIL. `probes` is a tuple of pairs: a function, and the answer that it must give.
 */
bool lowtri_all_hold(PyObject *probes);
bool lowtri_call_may_repeat(void);
lowtri_context *lowtri_activated_context(void); /* this thread's, or NULL while it is off */

bool lowtri_register_fused_kernels(void);
void lowtri_unregister_fused_kernels(void);

PyObject *lowtri_use_regions(PyObject *module, PyObject *arguments);
PyObject *lowtri_may_repeat(PyObject *module, PyObject *no_arguments);
PyObject *lowtri_register_kernels(PyObject *module, PyObject *arguments);
PyObject *lowtri_unregister_kernels(PyObject *module, PyObject *no_arguments);
PyObject *lowtri_switch_to(PyObject *module, PyObject *contexts);
PyObject *lowtri_kernel_counts(PyObject *module, PyObject *reset);
PyObject *lowtri_intercept(PyObject *module, PyObject *arguments);
PyObject *lowtri_front_of(PyObject *module, PyObject *stock);
PyObject *lowtri_on_gradient(PyObject *module, PyObject *gradient);

#endif
