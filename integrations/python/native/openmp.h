/* Runs calls on an OpenMP runtime that the process has already loaded: PyTorch's. Linking one of
 * our own would start a second pool to fight it. */
#ifndef LOWTRI_PYTHON_OPENMP_H
#define LOWTRI_PYTHON_OPENMP_H

#include <Python.h>
#include <stdbool.h>

#include "lowtri.h"

/* Takes the address of the runtime's GOMP_parallel. */
PyObject *lowtri_use_openmp(PyObject *module, PyObject *address);

/* body(work, i) for each i below `count`. Without a runtime, this thread runs them all. */
void lowtri_run_on_openmp(int32_t threads, int64_t count, lowtri_body *body, void *work);

/* With no threads, or without a runtime, it is lowtri_cache_append. */
lowtri_status lowtri_append_on_openmp(const lowtri_context *context, const lowtri_append *call,
                                      int64_t threads, lowtri_error *error);

/* On a team of call->threads, or without a runtime on the context's pool. With `gradients`, it is
 * the backward pass. */
lowtri_status lowtri_attend_on_openmp(lowtri_context *context, const lowtri_attention *call,
                                      const lowtri_gradients *gradients, lowtri_error *error);

/* Likewise if `on_openmp`, and else on the pool, for a caller that holds the GIL. */
lowtri_status lowtri_attend_without_gil(lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_gradients *gradients, bool on_openmp,
                                        lowtri_error *error);

#endif
