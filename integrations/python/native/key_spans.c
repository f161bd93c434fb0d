/* Recognises a mask that only pads: it leaves each sequence one run of keys, unbiased. */
#include <string.h>

#include "direct.h"
#include "values.h"

enum entry { KEPT, HIDDEN, LOWEST, BIASED };

/* A key at the lowest f32 or bf16 weighs exactly nothing beside a kept one, unless the scores
 * themselves near overflow. The lowest f16 is only -65504, which is a bias like any other. */
static enum entry classify(int type, const char *entry) {
    if (type == LOWTRI_BOOL) return *entry ? KEPT : HIDDEN;
    uint32_t bits;
    if (type == LOWTRI_F32) {
        memcpy(&bits, entry, sizeof bits);
    } else {
        uint16_t half;
        memcpy(&half, entry, sizeof half);
        bits = (uint32_t)half << 16;
    }
    const uint32_t minus_infinity = type == LOWTRI_F16 ? 0xFC000000 : 0xFF800000;
    if (bits << 1 == 0) return KEPT;
    if (bits == minus_infinity) return HIDDEN;
    return type != LOWTRI_F16 && bits >> 16 == 0xFF7F ? LOWEST : BIASED;
}

static bool find_span(const struct view *mask, const char *row, int64_t *start, int64_t *end) {
    bool has_lowest = false;
    *start = *end = 0;
    for (int64_t key = 0; key < mask->shape[WIDTH]; key++) {
        const enum entry entry = classify(mask->type, row + key * mask->strides[WIDTH]);
        if (entry == BIASED) return false;
        has_lowest |= entry == LOWEST;
        if (entry != KEPT) continue;
        if (*end == 0)
            *start = key;
        else if (*end != key)
            return false;
        *end = key + 1;
    }
    /* A row of nothing but the lowest float has equal weights. */
    return *end > 0 || !has_lowest;
}

static bool heads_agree(const struct view *mask, const char *row) {
    if (mask->strides[HEADS] == 0) return true;
    if (mask->strides[WIDTH] != mask->item_bytes) return false;
    const size_t row_bytes = (size_t)(mask->shape[WIDTH] * mask->item_bytes);
    for (int64_t head = 1; head < mask->shape[HEADS]; head++) {
        if (memcmp(row, row + head * mask->strides[HEADS], row_bytes) != 0) return false;
    }
    return true;
}

static bool set_entry(PyObject *list, int64_t index, int64_t value) {
    PyObject *number = PyLong_FromLongLong(value);
    return number && PyList_SetItem(list, index, number) == 0;
}

static PyObject *spans_of(const struct view *mask, int64_t batch) {
    PyObject *starts = PyList_New(batch), *ends = PyList_New(batch);
    bool found = starts && ends;
    for (int64_t sequence = 0; found && sequence < batch; sequence++) {
        const char *row = mask->data + sequence * mask->strides[BATCH];
        int64_t start, end;
        found = find_span(mask, row, &start, &end) && heads_agree(mask, row) &&
                set_entry(starts, sequence, start) && set_entry(ends, sequence, end);
    }
    PyObject *spans = found ? PyTuple_Pack(2, starts, ends) : NULL;
    Py_XDECREF(starts);
    Py_XDECREF(ends);
    return spans;
}

PyObject *lowtri_key_spans(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    long long pairs[AXES];
    if (!PyArg_ParseTuple(arguments, "OLLLL", &object, &pairs[BATCH], &pairs[HEADS], &pairs[TOKENS],
                          &pairs[WIDTH]))
        return NULL;
    struct reader reader = {0};
    struct view mask;
    bool may_pad = lowtri_view(object, &reader.access, &mask) &&
                   (mask.type <= LOWTRI_BF16 || mask.type == LOWTRI_BOOL) &&
                   mask.strides[TOKENS] == 0 && mask.shape[WIDTH] == pairs[WIDTH];
    for (int axis = 0; may_pad && axis < WIDTH; axis++)
        may_pad = mask.shape[axis] == 1 || mask.shape[axis] == pairs[axis];
    return lowtri_finish_reading(&reader, may_pad ? spans_of(&mask, pairs[BATCH]) : NULL);
}
