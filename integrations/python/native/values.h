/* Reads one argument of a call. Its usual forms are read in place. Any other goes through
 * _conversions.py, which returns a usual form or says what is wrong. C cannot see where a buffer
 * ends, so every pointer that these give has the length that was asked for. */
#ifndef LOWTRI_PYTHON_VALUES_H
#define LOWTRI_PYTHON_VALUES_H

#include "view.h"

enum { MAX_COPIES = 24 };

/* The state of one call. Zero it first. */
struct reader {
    bool converts; /* or else an unusual argument fails, with or without an exception */
    struct tensor_access access;
    PyObject *converted; /* a list that keeps them alive, or NULL */
    void *copies[MAX_COPIES];
    int copy_count;
};

/* Frees what the reader holds, and passes a result on. If it does not convert, it gives None in
 * place of NULL, unless the user has interrupted the call. */
PyObject *lowtri_finish_reading(struct reader *reader, PyObject *result);

/* Calls a function of _conversions.py. The reader owns the result. */
PyObject *lowtri_convert(struct reader *reader, const char *function, const char *format, ...);

/* These raise, as PyErr_Format does, and return false. The second begins "NAME has shape S, ". */
bool lowtri_refuse(const char *format, ...);
bool lowtri_refuse_shape(struct reader *reader, const char *name, PyObject *value,
                         const char *format, ...);

/* Whether the library succeeded. Raises its error if not. */
bool lowtri_succeeded(lowtri_status status, const lowtri_error *error);

/* ---- Numbers. The first two take only Python's own. ------------------------------------------ */

bool lowtri_read_int(PyObject *value, int64_t lowest, int32_t *number);
bool lowtri_read_float(PyObject *value, float *number);

bool lowtri_read_integer(struct reader *reader, const char *name, PyObject *value, int64_t lowest,
                         int64_t highest, int32_t *number);
bool lowtri_read_real(struct reader *reader, const char *name, PyObject *value, float *number);

/* ---- Arrays with any strides ----------------------------------------------------------------- */

/* Of any type and shape. */
bool lowtri_read_array(struct reader *reader, const char *name, PyObject *value, struct view *view);

/* Like Q, unless these say otherwise. */
enum row_traits {
    ROWS_STORED = 1, /* of any type that a cache can have */
    ROWS_PACKED = 2, /* a batch of one, or [tokens, heads, width] as flash-attn has them */
    ROWS_WRITTEN = 4,
};

bool lowtri_read_rows(struct reader *reader, const char *name, PyObject *value, int traits,
                      struct view *view);

/* ---- Contiguous arrays. Each is NULL on failure. --------------------------------------------- */

/* Of any shape, which `view` then has. */
const int32_t *lowtri_read_ints(struct reader *reader, const char *name, PyObject *value,
                                struct view *view);
const float *lowtri_read_floats(struct reader *reader, const char *name, PyObject *value,
                                struct view *view);

const int32_t *lowtri_read_per_sequence(struct reader *reader, const char *name, PyObject *value,
                                        int64_t batch);
const int32_t *lowtri_read_per_token(struct reader *reader, const char *name, PyObject *value,
                                     int64_t batch, int64_t tokens);
const float *lowtri_read_per_head(struct reader *reader, const char *name, PyObject *value,
                                  int64_t batch, int64_t heads);
const float *lowtri_read_descale(struct reader *reader, const char *name, PyObject *value,
                                 int64_t batch, int64_t kv_heads);
/* The library checks the heads. */
const int32_t *lowtri_read_indices(struct reader *reader, PyObject *value, int64_t batch,
                                   int64_t queries, lowtri_indices *indices);

/* The bounds of sequences that are packed into `tokens`. Sets how many there are. */
const int32_t *lowtri_read_bounds(struct reader *reader, const char *name, PyObject *value,
                                  int64_t tokens, int64_t *batch);
/* A page table of `batch` rows over `pool`. Sets how many keys one sequence can hold. */
const int32_t *lowtri_read_pages(struct reader *reader, PyObject *value, const struct view *pool,
                                 int64_t batch, lowtri_pages *pages, int64_t *keys);

#endif
