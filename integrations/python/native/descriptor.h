/* Fills the descriptors of lowtri.h from Python dictionaries, keyed by field name. */
#ifndef LOWTRI_PYTHON_DESCRIPTOR_H
#define LOWTRI_PYTHON_DESCRIPTOR_H

#include <Python.h>
#include <stdbool.h>

#include "lowtri.h"

/* A tensor is an (array, lowtri_type) pair and a pointer is a contiguous array. The package has
 * checked their shapes and lengths, and the dictionary keeps them alive. On failure, these return
 * false with a Python exception set. */
bool lowtri_read_attention(PyObject *fields, lowtri_attention *call);
bool lowtri_read_gradients(PyObject *fields, lowtri_gradients *gradients);
bool lowtri_read_append(PyObject *fields, lowtri_append *call);
bool lowtri_read_merge(PyObject *fields, lowtri_merge *call);
bool lowtri_read_part(PyObject *fields, lowtri_part *part);
bool lowtri_read_pointer(PyObject *array, void **pointer);

#endif
