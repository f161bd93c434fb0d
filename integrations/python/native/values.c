#include "values.h"

#include <stdarg.h>
#include <string.h>

/* ---- Conversions and errors ------------------------------------------------------------------ */

/* Drops any exception, and is false if that would lose an interruption. */
static bool forget_failure(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    return true;
}

PyObject *lowtri_finish_reading(struct reader *reader, PyObject *result) {
    while (reader->copy_count) PyMem_Free(reader->copies[--reader->copy_count]);
    Py_XDECREF(reader->converted);
    return result || reader->converts || !forget_failure() ? result : Py_NewRef(Py_None);
}

PyObject *lowtri_convert(struct reader *reader, const char *function, const char *format, ...) {
    static PyObject *conversions;
    if (!reader->converts || !forget_failure() ||
        !(conversions || (conversions = PyImport_ImportModule("lowtri._conversions"))) ||
        !(reader->converted || (reader->converted = PyList_New(0))))
        return NULL;
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *result =
        arguments ? PyObject_CallMethod(conversions, function, "O", arguments) : NULL;
    const bool is_kept = result && PyList_Append(reader->converted, result) == 0;
    Py_XDECREF(arguments);
    Py_XDECREF(result);
    return is_kept ? result : NULL;
}

bool lowtri_refuse(const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyErr_FormatV(PyExc_ValueError, format, values);
    va_end(values);
    return false;
}

bool lowtri_refuse_shape(struct reader *reader, const char *name, PyObject *value,
                         const char *format, ...) {
    PyObject *shape = lowtri_convert(reader, "shape_of", "(O)", value);
    va_list values;
    va_start(values, format);
    PyObject *reason = shape ? PyUnicode_FromFormatV(format, values) : NULL;
    va_end(values);
    if (reason) lowtri_refuse("%s has shape %R, %U", name, shape, reason);
    Py_XDECREF(reason);
    return false;
}

bool lowtri_succeeded(lowtri_status status, const lowtri_error *error) {
    if (status == LOWTRI_OK) return true;
    PyObject *type = status == LOWTRI_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_ValueError;
    PyErr_Format(type, "%s", error->message);
    return false;
}

/* ---- Numbers --------------------------------------------------------------------------------- */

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

bool lowtri_read_integer(struct reader *reader, const char *name, PyObject *value, int64_t lowest,
                         int64_t highest, int32_t *number) {
    if (lowtri_read_int(value, lowest, number) && *number <= highest) return true;
    value = lowtri_convert(reader, "integer", "sOLL", name, value, lowest, highest);
    return value && PyArg_Parse(value, "i", number);
}

bool lowtri_read_real(struct reader *reader, const char *name, PyObject *value, float *number) {
    if (lowtri_read_float(value, number)) return true;
    value = lowtri_convert(reader, "real", "sO", name, value);
    return value && PyArg_Parse(value, "f", number);
}

/* ---- Arrays with any strides ----------------------------------------------------------------- */

static bool view_in_place(struct reader *reader, PyObject *value, struct view *view) {
    if (!lowtri_view(value, &reader->access, view)) return false;
    /* Only blocks are larger than an int64, and their fields are halves. */
    const int64_t alignment = view->item_bytes > 8 ? 2 : view->item_bytes, *step = view->strides;
    return !(((intptr_t)view->data | step[0] | step[1] | step[2] | step[3]) & (alignment - 1));
}

static bool view_converted(struct reader *reader, const char *name, PyObject *array,
                           struct view *view) {
    return array && (lowtri_view_array(array, view) ||
                     lowtri_refuse_shape(reader, name, array, "with more than four axes"));
}

bool lowtri_read_array(struct reader *reader, const char *name, PyObject *value,
                       struct view *view) {
    return view_in_place(reader, value, view) ||
           view_converted(reader, name, lowtri_convert(reader, "readable", "sO", name, value),
                          view);
}

static bool are_usual_rows(const struct view *view, bool is_stored) {
    return (view->strides[WIDTH] || view->shape[WIDTH] == 1) &&
           (is_stored ? view->type < TYPE_INT32 && view->type != LOWTRI_BOOL
                      : lowtri_view_is_float(view));
}

bool lowtri_read_rows(struct reader *reader, const char *name, PyObject *value, int traits,
                      struct view *view) {
    const int is_stored = traits & ROWS_STORED, is_written = traits & ROWS_WRITTEN;
    if (!(view_in_place(reader, value, view) && are_usual_rows(view, is_stored))) {
        PyObject *rows = lowtri_convert(reader, "rows", "sOii", name, value, is_stored, is_written);
        if (!view_converted(reader, name, rows, view)) return false;
    }
    if (!(traits & ROWS_PACKED)) {
        if (view->rank != AXES)
            return lowtri_refuse_shape(reader, name, value, "not [batch, heads, tokens, width]");
    } else if (view->rank == 3) {
        const struct view given = *view;
        view->shape[HEADS] = given.shape[TOKENS], view->strides[HEADS] = given.strides[TOKENS];
        view->shape[TOKENS] = given.shape[HEADS], view->strides[TOKENS] = given.strides[HEADS];
    } else if (view->rank != AXES || view->shape[BATCH] != 1) {
        return lowtri_refuse_shape(reader, name, value,
                                   "not [tokens, heads, width] or [1, heads, tokens, width]");
    }
    return !is_written || view->writable ||
           lowtri_refuse("%s must be writable, aligned and in native byte order", name);
}

/* ---- Views, as contiguous arrays ------------------------------------------------------------- */

/* Room for [rows, columns] of int32 or float, until the call is finished. */
static void *new_copy(struct reader *reader, int64_t rows, int64_t columns) {
    if (reader->copy_count == MAX_COPIES || !columns || rows > INT32_MAX / columns) return NULL;
    return reader->copies[reader->copy_count++] = PyMem_Malloc((size_t)(rows * columns) * 4);
}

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
    return view_in_place(reader, value, view) && view->rank == 1 && view->shape[WIDTH] == count;
}

static bool view_table(struct reader *reader, PyObject *value, int64_t rows, int64_t columns,
                       struct view *view) {
    return view_in_place(reader, value, view) && view->rank == 2 && view->shape[TOKENS] == rows &&
           view->shape[WIDTH] == columns;
}

/* ---- Contiguous arrays ----------------------------------------------------------------------- */

/* From a conversion that gives a contiguous array, of two `sizes` unless those are NULL. */
static const void *converted(struct reader *reader, const char *function, const char *name,
                             PyObject *value, const int64_t *sizes, struct view *view) {
    PyObject *array =
        sizes ? lowtri_convert(reader, function, "sOLL", name, value, sizes[0], sizes[1])
              : lowtri_convert(reader, function, "sO", name, value);
    return view_converted(reader, name, array, view) ? view->data : NULL;
}

const int32_t *lowtri_read_ints(struct reader *reader, const char *name, PyObject *value,
                                struct view *view) {
    const int32_t *ints = view_in_place(reader, value, view) ? as_ints(reader, view) : NULL;
    return ints ? ints : converted(reader, "int32s", name, value, NULL, view);
}

const float *lowtri_read_floats(struct reader *reader, const char *name, PyObject *value,
                                struct view *view) {
    const float *floats = view_in_place(reader, value, view) ? as_floats(reader, view) : NULL;
    return floats ? floats : converted(reader, "float32s", name, value, NULL, view);
}

/* One integer for all, or a list of them. */
static const int32_t *listed_ints(struct reader *reader, PyObject *value, int64_t count) {
    const bool is_list = PyList_CheckExact(value);
    if (is_list ? PyList_Size(value) != count : !PyLong_CheckExact(value)) return NULL;
    int32_t *ints = new_copy(reader, 1, count);
    for (int64_t i = 0; ints && i < count; i++) {
        if (!lowtri_read_int(is_list ? PyList_GetItem(value, i) : value, INT32_MIN, &ints[i]))
            return NULL;
    }
    return ints;
}

const int32_t *lowtri_read_per_sequence(struct reader *reader, const char *name, PyObject *value,
                                        int64_t batch) {
    struct view view;
    const int32_t *ints = listed_ints(reader, value, batch);
    if (!ints && view_vector(reader, value, batch, &view)) ints = as_ints(reader, &view);
    if (ints) return ints;
    PyObject *array = lowtri_convert(reader, "per_sequence", "sOL", name, value, batch);
    return view_converted(reader, name, array, &view) ? (const int32_t *)view.data : NULL;
}

const int32_t *lowtri_read_per_token(struct reader *reader, const char *name, PyObject *value,
                                     int64_t batch, int64_t tokens) {
    struct view view;
    const int32_t *ints =
        view_table(reader, value, batch, tokens, &view) ? as_ints(reader, &view) : NULL;
    return ints ? ints
                : converted(reader, "per_token", name, value, (int64_t[]){batch, tokens}, &view);
}

const float *lowtri_read_per_head(struct reader *reader, const char *name, PyObject *value,
                                  int64_t batch, int64_t heads) {
    struct view view;
    const float *floats =
        view_vector(reader, value, heads, &view) ? as_floats(reader, &view) : NULL;
    return floats ? floats
                  : converted(reader, "per_head", name, value, (int64_t[]){batch, heads}, &view);
}

const float *lowtri_read_descale(struct reader *reader, const char *name, PyObject *value,
                                 int64_t batch, int64_t kv_heads) {
    float number, *repeated;
    if (lowtri_read_float(value, &number) && (repeated = new_copy(reader, batch, kv_heads))) {
        for (int64_t i = 0; i < batch * kv_heads; i++) repeated[i] = number;
        return repeated;
    }
    struct view view;
    const float *floats =
        view_table(reader, value, batch, kv_heads, &view) ? as_floats(reader, &view) : NULL;
    return floats ? floats
                  : converted(reader, "descale", name, value, (int64_t[]){batch, kv_heads}, &view);
}

const int32_t *lowtri_read_indices(struct reader *reader, PyObject *value, int64_t batch,
                                   int64_t queries, lowtri_indices *indices) {
    struct view view;
    const int32_t *ints = NULL;
    if (view_in_place(reader, value, &view) && (view.rank == 2 || view.rank == AXES) &&
        (view.shape[BATCH] == batch || view.shape[BATCH] == 1) && view.shape[TOKENS] == queries) {
        view.shape[BATCH] = batch;
        ints = as_ints(reader, &view);
    }
    if (!ints)
        ints =
            converted(reader, "indices", "key_indices", value, (int64_t[]){batch, queries}, &view);
    if (!ints) return NULL;
    indices->heads = view.shape[HEADS];
    indices->count = view.shape[WIDTH];
    return indices->data = ints;
}

const int32_t *lowtri_read_bounds(struct reader *reader, const char *name, PyObject *value,
                                  int64_t tokens, int64_t *batch) {
    struct view view;
    const int32_t *bounds = lowtri_read_ints(reader, name, value, &view);
    if (!bounds) return NULL;
    *batch = view.shape[WIDTH] - 1;
    if (view.rank != 1 || *batch < 0)
        lowtri_refuse_shape(reader, name, value, "not [batch + 1]");
    else if (*batch && bounds[*batch] != tokens)
        lowtri_refuse("%s ends sequence %lld at %d, but there are %lld tokens", name, *batch - 1,
                      bounds[*batch], tokens);
    else
        return bounds;
    return NULL;
}

const int32_t *lowtri_read_pages(struct reader *reader, PyObject *value, const struct view *pool,
                                 int64_t batch, lowtri_pages *pages, int64_t *keys) {
    struct view view;
    const int32_t *table = lowtri_read_ints(reader, "page_table", value, &view);
    if (!table) return NULL;
    if (view.rank != 2 || view.shape[TOKENS] != batch) {
        lowtri_refuse_shape(reader, "page_table", value, "not [%lld, pages per sequence]", batch);
        return NULL;
    }
    *pages = (lowtri_pages){table, view.shape[WIDTH], pool->shape[TOKENS], pool->shape[BATCH]};
    if (__builtin_mul_overflow(pages->stride, pages->page_size, keys)) *keys = INT64_MAX;
    return table;
}
