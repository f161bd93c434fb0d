/* A lowtri_context as Python holds it. */
#ifndef LOWTRI_PYTHON_CONTEXT_H
#define LOWTRI_PYTHON_CONTEXT_H

#include <Python.h>

#include "lowtri.h"

#define CONTEXT_CAPSULE "lowtri_context"

/* NULL, with an exception, for any other object. */
static inline lowtri_context *lowtri_context_in(PyObject *capsule) {
    return PyCapsule_GetPointer(capsule, CONTEXT_CAPSULE);
}

#endif
