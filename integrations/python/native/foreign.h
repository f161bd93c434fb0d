/* The leading fields of structs that other projects keep stable. Declaring them here lets one
 * binary serve every NumPy and PyTorch, through Python's limited API alone. */
#ifndef LOWTRI_PYTHON_FOREIGN_H
#define LOWTRI_PYTHON_FOREIGN_H

#include <Python.h>
#include <stdint.h>

/* A builtin function of CPython 3.8 and later. */
struct builtin_function {
    PyObject head;
    PyMethodDef *definition;
    PyObject *self, *module, *weak_references;
    PyObject *(*vectorcall)(PyObject *function, PyObject *const *values, size_t flagged_count,
                            PyObject *names);
};

/* An ndarray of NumPy 1 and 2. Strides are in bytes. */
struct numpy_array {
    PyObject head;
    char *data;
    int rank;
    const Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
};

enum { NUMPY_WRITEABLE = 0x400 };

/* DLPack's tensor. Strides are in elements. */
struct dlpack_tensor {
    char *data;
    int32_t device, device_index;
    int32_t rank;
    uint8_t kind, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
};

/* What a capsule named "dlpack_exchange_api" points to, in version 1. `describe` returns zero on
 * success, and allocates nothing. */
struct dlpack_exchange {
    uint32_t major_version, minor_version;
    const void *older_versions, *unused[3];
    int (*describe)(void *object, struct dlpack_tensor *tensor);
};

enum { DLPACK_CPU = 1 };
enum { DLPACK_INT = 0, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6, DLPACK_E4M3FN = 10 };

#define DLPACK_TYPE(kind, bits) ((kind) << 8 | (bits))

#endif
