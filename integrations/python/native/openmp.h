/* Runs calls on an OpenMP runtime that the process has already loaded: PyTorch's. Linking one of
 * our own would start a second pool to fight it. */
#ifndef LOWTRI_PYTHON_OPENMP_H
#define LOWTRI_PYTHON_OPENMP_H

#include <Python.h>
#include <stdbool.h>

#include "lowtri.h"

/* Takes the address of the runtime's GOMP_parallel. */
PyObject *lowtri_use_openmp(PyObject *module, PyObject *address);

/* On a team of call->threads if `on_openmp` and there is a runtime, or else on the context's pool.
 * The caller holds the GIL. With `gradients`, it is the backward pass. */
lowtri_status lowtri_attend_without_gil(lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_gradients *gradients, bool on_openmp,
                                        lowtri_error *error);

#endif
