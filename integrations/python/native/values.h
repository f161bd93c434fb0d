/* Reads the usual forms of a call's smaller arguments. Each function fails, with or without an
 * exception, on anything else: the package's Python then converts it or says what is wrong. */
#ifndef LOWTRI_PYTHON_VALUES_H
#define LOWTRI_PYTHON_VALUES_H

#include "view.h"

enum { MAX_COPIES = 24 };

/* The state of one call. Zero it first. */
struct reader {
    struct tensor_access access;
    void *copies[MAX_COPIES];
    int copy_count;
};

/* Frees the copies, and passes a result on. In place of NULL it gives None, unless the
 * user has interrupted the call. */
PyObject *lowtri_finish_reading(struct reader *reader, PyObject *result);

bool lowtri_read_int(PyObject *value, int64_t lowest, int32_t *number);
bool lowtri_read_float(PyObject *value, float *number);

/* Four axes, of a lowtri_type. */
bool lowtri_read_rows(struct reader *reader, PyObject *value, struct view *view);

/* One integer for all, or a list, array or tensor of `count`. */
const int32_t *lowtri_read_ints(struct reader *reader, PyObject *value, int64_t count);
/* [rows, columns]. */
const int32_t *lowtri_read_int_table(struct reader *reader, PyObject *value, int64_t rows,
                                     int64_t *columns);
/* [queries, count], or [batch or 1, heads, queries, count]. The library checks the heads. */
bool lowtri_read_indices(struct reader *reader, PyObject *value, int64_t batch, int64_t queries,
                         lowtri_indices *indices);
/* [count] of f32 or bf16. */
const float *lowtri_read_floats(struct reader *reader, PyObject *value, int64_t count);
/* One number for all, or [rows, columns] of f32 or bf16. */
const float *lowtri_read_float_table(struct reader *reader, PyObject *value, int64_t rows,
                                     int64_t columns);

/* A page table of `batch` rows over `pool`. Sets how many keys one sequence can hold. */
bool lowtri_read_pages(struct reader *reader, PyObject *table, const struct view *pool,
                       int64_t batch, lowtri_pages *pages, int64_t *keys);

#endif
