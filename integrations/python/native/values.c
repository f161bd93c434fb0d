#include "values.h"

#include <string.h>

PyObject *lowtri_finish_reading(struct reader *reader, PyObject *result) {
    while (reader->copy_count) PyMem_Free(reader->copies[--reader->copy_count]);
    if (result || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))) return result;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* Room for [rows, columns] of int32 or float, until the call is finished. */
static void *new_copy(struct reader *reader, int64_t rows, int64_t columns) {
    if (reader->copy_count == MAX_COPIES || rows > INT32_MAX / columns) return NULL;
    return reader->copies[reader->copy_count++] = PyMem_Malloc((size_t)(rows * columns) * 4);
}

bool lowtri_read_int(PyObject *value, int64_t lowest, int32_t *number) {
    if (!PyLong_CheckExact(value)) return false;
    int overflow;
    const long long wide = PyLong_AsLongLongAndOverflow(value, &overflow);
    *number = (int32_t)wide;
    return !overflow && wide >= lowest && wide <= INT32_MAX;
}

bool lowtri_read_float(PyObject *value, float *number) {
    int32_t whole;
    if (PyFloat_Check(value))
        *number = (float)PyFloat_AsDouble(value);
    else if (lowtri_read_int(value, INT32_MIN, &whole))
        *number = (float)whole;
    else
        return false;
    return true;
}

bool lowtri_read_rows(struct reader *reader, PyObject *value, struct view *view) {
    return lowtri_view(value, &reader->access, view) && view->rank == AXES &&
           view->type < TYPE_INT32;
}

/* ---- Views, as contiguous arrays ------------------------------------------------------------- */

static int64_t row_count(const struct view *view) {
    return view->shape[BATCH] * view->shape[HEADS] * view->shape[TOKENS];
}

static const char *row_at(const struct view *view, int64_t row) {
    const char *start = view->data;
    for (int axis = TOKENS; axis >= BATCH; row /= view->shape[axis--])
        start += row % view->shape[axis] * view->strides[axis];
    return start;
}

static bool narrow_row(int32_t *ints, const struct view *view, const char *entry) {
    bool fits = true;
    for (int64_t i = 0; i < view->shape[WIDTH]; i++, entry += view->strides[WIDTH]) {
        if (view->type == TYPE_INT32) {
            memcpy(&ints[i], entry, sizeof *ints);
        } else {
            int64_t wide;
            memcpy(&wide, entry, sizeof wide);
            ints[i] = (int32_t)wide;
            fits &= ints[i] == wide;
        }
    }
    return fits;
}

static const int32_t *as_ints(struct reader *reader, const struct view *view) {
    if (view->type == TYPE_INT32 && lowtri_view_is_dense(view, false))
        return (const int32_t *)view->data;
    if (view->type != TYPE_INT32 && view->type != TYPE_INT64) return NULL;
    const int64_t rows = row_count(view), columns = view->shape[WIDTH];
    int32_t *ints = new_copy(reader, rows, columns);
    for (int64_t row = 0; ints && row < rows; row++) {
        if (!narrow_row(ints + row * columns, view, row_at(view, row))) return NULL;
    }
    return ints;
}

static const float *as_floats(struct reader *reader, const struct view *view) {
    if (view->type == LOWTRI_F32 && lowtri_view_is_dense(view, false))
        return (const float *)view->data;
    if (view->type != LOWTRI_BF16) return NULL;
    const int64_t rows = row_count(view), columns = view->shape[WIDTH];
    float *floats = new_copy(reader, rows, columns);
    for (int64_t i = 0; floats && i < rows * columns; i++) {
        uint16_t upper_half;
        memcpy(&upper_half, row_at(view, i / columns) + i % columns * view->strides[WIDTH],
               sizeof upper_half);
        const uint32_t bits = (uint32_t)upper_half << 16;
        memcpy(&floats[i], &bits, sizeof bits);
    }
    return floats;
}

static bool view_vector(struct reader *reader, PyObject *value, int64_t count, struct view *view) {
    return lowtri_view(value, &reader->access, view) && view->rank == 1 &&
           view->shape[WIDTH] == count;
}

static bool view_table(struct reader *reader, PyObject *value, int64_t rows, struct view *view) {
    return lowtri_view(value, &reader->access, view) && view->rank == 2 &&
           view->shape[TOKENS] == rows;
}

/* ---- Arguments ------------------------------------------------------------------------------- */

const int32_t *lowtri_read_ints(struct reader *reader, PyObject *value, int64_t count) {
    const bool is_list = PyList_CheckExact(value);
    if (!is_list && !PyLong_CheckExact(value)) {
        struct view view;
        return view_vector(reader, value, count, &view) ? as_ints(reader, &view) : NULL;
    }
    if (is_list && PyList_Size(value) != count) return NULL;
    int32_t *ints = new_copy(reader, 1, count);
    for (int64_t i = 0; ints && i < count; i++) {
        if (!lowtri_read_int(is_list ? PyList_GetItem(value, i) : value, INT32_MIN, &ints[i]))
            return NULL;
    }
    return ints;
}

const int32_t *lowtri_read_int_table(struct reader *reader, PyObject *value, int64_t rows,
                                     int64_t *columns) {
    struct view view;
    if (!view_table(reader, value, rows, &view)) return NULL;
    *columns = view.shape[WIDTH];
    return as_ints(reader, &view);
}

bool lowtri_read_indices(struct reader *reader, PyObject *value, int64_t batch, int64_t queries,
                         lowtri_indices *indices) {
    struct view view;
    if (!lowtri_view(value, &reader->access, &view) || (view.rank != 2 && view.rank != AXES) ||
        (view.shape[BATCH] != batch && view.shape[BATCH] != 1) || view.shape[TOKENS] != queries)
        return false;
    view.shape[BATCH] = batch;
    indices->heads = view.shape[HEADS];
    indices->count = view.shape[WIDTH];
    return (indices->data = as_ints(reader, &view));
}

const float *lowtri_read_floats(struct reader *reader, PyObject *value, int64_t count) {
    struct view view;
    return view_vector(reader, value, count, &view) ? as_floats(reader, &view) : NULL;
}

const float *lowtri_read_float_table(struct reader *reader, PyObject *value, int64_t rows,
                                     int64_t columns) {
    float number;
    if (lowtri_read_float(value, &number)) {
        float *floats = new_copy(reader, rows, columns);
        for (int64_t i = 0; floats && i < rows * columns; i++) floats[i] = number;
        return floats;
    }
    struct view view;
    const bool fits = view_table(reader, value, rows, &view) && view.shape[WIDTH] == columns;
    return fits ? as_floats(reader, &view) : NULL;
}

bool lowtri_read_pages(struct reader *reader, PyObject *table, const struct view *pool,
                       int64_t batch, lowtri_pages *pages, int64_t *keys) {
    *pages = (lowtri_pages){.page_size = pool->shape[TOKENS], .page_count = pool->shape[BATCH]};
    pages->table = lowtri_read_int_table(reader, table, batch, &pages->stride);
    if (!pages->table || pages->stride > LOWTRI_MAX_TOKENS / pages->page_size) return false;
    *keys = pages->stride * pages->page_size;
    return true;
}
