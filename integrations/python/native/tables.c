#include "tables.h"

#include <stdalign.h>

#include "dispatch/machine/tiers.h"
#include "dispatch/profile/names.h"
#include "kernels/contract/arena.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/range.h"
#include "view.h"

PyObject *lowtri_tuple_of(const char *const *names, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *name = PyUnicode_FromString(names[i]);
        if (!name || PyTuple_SetItem(tuple, i, name) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *lowtri_tier_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(no_arguments)) {
    static const char *const names[] = {TIER_NAMES};
    return lowtri_tuple_of(names, sizeof names / sizeof *names);
}

PyObject *lowtri_precisions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(no_arguments)) {
    return lowtri_tuple_of(lowtri_precision_names, PRECISION_COUNT);
}

PyObject *lowtri_format_row(PyObject *Py_UNUSED(module), PyObject *code) {
    int type;
    if (!PyArg_Parse(code, "i", &type)) return NULL;
    if (type < 0 || type >= TYPE_COUNT) Py_RETURN_NONE;
    const struct format format = format_of(type);
    return Py_BuildValue("siiN", format.name, format.unit_elements, format.unit_bytes,
                         PyBool_FromLong(format.traits & FORMAT_FLOAT));
}

/* Every tier widens alike, so this needs no context. */
static void widen(float *floats, const char *stored, lowtri_type type, int64_t count) {
    IN_OUR_FLOAT_MODE;
    static const struct kernel_set *usable[TIER_COUNT];
    if (!usable[0]) lowtri_usable_kernels(usable);
    const lowtri_tensor tensor = {.type = type, .element_stride = unit_bytes(type)};
    alignas(CACHE_LINE) float row[LOWTRI_MAX_WIDTH];
    for (int64_t first = 0; first < count; first += LOWTRI_MAX_WIDTH) {
        const int64_t width = min64(LOWTRI_MAX_WIDTH, count - first);
        usable[0]->widen_row(row, &tensor, stored + bytes_in(type, first), width);
        memcpy(floats + first, row, (size_t)width * sizeof *row);
    }
}

PyObject *lowtri_widen_array(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *stored, *out;
    int type;
    struct view from, to;
    if (!PyArg_ParseTuple(arguments, "OiO", &stored, &type, &out)) return NULL;
    if (!lowtri_view_array(stored, &from) || !lowtri_view_array(out, &to))
        return PyErr_Format(PyExc_TypeError, "expected two flat NumPy arrays");
    widen((float *)to.data, from.data, type, to.shape[WIDTH]);
    Py_RETURN_NONE;
}
