/* The library's tables of tiers, precisions and formats, so that the package keeps no copy. */
#ifndef LOWTRI_PYTHON_TABLES_H
#define LOWTRI_PYTHON_TABLES_H

#include <Python.h>

PyObject *lowtri_tuple_of(const char *const *names, Py_ssize_t count);

PyObject *lowtri_tier_names(PyObject *module, PyObject *no_arguments);
PyObject *lowtri_precisions(PyObject *module, PyObject *no_arguments);
PyObject *lowtri_format_row(PyObject *module, PyObject *code);
PyObject *lowtri_widen_array(PyObject *module, PyObject *arguments);

#endif
