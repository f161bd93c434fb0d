/* The functions of lowtri.h that take tensors, on the user's own arguments. _native.pyi lists them.
 *
 * One that runs "directly" calls no Python, so that a small call costs no more than PyTorch's own.
 * It returns None for any call that is unusual or wrong. */
#ifndef LOWTRI_PYTHON_CALLS_H
#define LOWTRI_PYTHON_CALLS_H

#include <Python.h>

typedef PyObject *fast_function(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

fast_function lowtri_attend_directly, lowtri_attend_converting, lowtri_sdpa_directly;
fast_function lowtri_append_directly, lowtri_append_converting;

PyObject *lowtri_call_sizes(PyObject *module, PyObject *arguments);
PyObject *lowtri_call_backward(PyObject *module, PyObject *arguments);
PyObject *lowtri_call_weights(PyObject *module, PyObject *arguments);
PyObject *lowtri_call_count(PyObject *module, PyObject *arguments);
PyObject *lowtri_call_merge(PyObject *module, PyObject *arguments);

#endif
