/* The usual calls, taken straight from the user's arguments so that a small one costs no more than
 * PyTorch's own. Each returns None, having written nothing, for any call that is unusual
 * or wrong. The package's Python has the conversions and the messages. _native.pyi lists them. */
#ifndef LOWTRI_PYTHON_DIRECT_H
#define LOWTRI_PYTHON_DIRECT_H

#include <Python.h>

PyObject *lowtri_attend_directly(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *lowtri_sdpa_directly(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *lowtri_append_directly(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif
