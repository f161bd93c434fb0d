#include <string.h>

#include "context.h"
#include "direct.h"
#include "openmp.h"
#include "values.h"

/* ---- Rules ----------------------------------------------------------------------------------- */

/* `member` is the field of `call` that has the rule's name. */
typedef bool rule_reader(struct reader *reader, PyObject *value, lowtri_attention *call,
                         void *member);

#define RULE_READER(name)                                                            \
    static bool name(__attribute__((unused)) struct reader *reader, PyObject *value, \
                     __attribute__((unused)) lowtri_attention *call,                 \
                     __attribute__((unused)) void *member)

RULE_READER(read_causal) {
    call->causal = value == Py_True;
    return PyBool_Check(value);
}

RULE_READER(read_scale) {
    call->has_scale = true;
    return lowtri_read_float(value, &call->scale);
}

RULE_READER(read_softcap) {
    return lowtri_read_float(value, &call->softcap);
}

RULE_READER(read_mask_below) {
    call->has_mask_below = true;
    return lowtri_read_float(value, &call->mask_below);
}

RULE_READER(read_global_keys) {
    return lowtri_read_int(value, 0, &call->global_keys);
}

RULE_READER(read_chunk) {
    return lowtri_read_int(value, 1, &call->chunk);
}

RULE_READER(read_precision) {
    static const char *const names[] = {"default", "fast", "f32"}; /* lowtri_precision */
    for (size_t i = 0; PyUnicode_CheckExact(value) && i < sizeof names / sizeof *names; i++) {
        call->precision = (int32_t)i;
        if (PyUnicode_CompareWithASCIIString(value, names[i]) == 0) return true;
    }
    return false;
}

static bool read_side(PyObject *side, int32_t *has_side, int32_t *extent) {
    *has_side = side != Py_None;
    return !*has_side || (lowtri_read_int(side, 0, extent) && *extent < INT32_MAX);
}

RULE_READER(read_window) {
    return PyTuple_CheckExact(value) && PyTuple_Size(value) == 2 &&
           read_side(PyTuple_GetItem(value, 0), &call->has_window_left, &call->window_left) &&
           read_side(PyTuple_GetItem(value, 1), &call->has_window_right, &call->window_right);
}

RULE_READER(read_per_sequence) {
    return (*(const int32_t **)member = lowtri_read_ints(reader, value, call->batch));
}

RULE_READER(read_q_offset) {
    call->has_q_offset = PyLong_CheckExact(value);
    return call->has_q_offset ? lowtri_read_int(value, INT32_MIN, &call->q_offset)
                              : read_per_sequence(reader, value, call, &call->q_offsets);
}

RULE_READER(read_positions) {
    const int32_t **positions = member;
    int64_t tokens;
    *positions = lowtri_read_int_table(reader, value, call->batch, &tokens);
    return *positions && tokens == (positions == &call->q_positions ? call->queries : call->keys);
}

RULE_READER(read_per_head) {
    return (*(const float **)member = lowtri_read_floats(reader, value, call->heads));
}

RULE_READER(read_descale) {
    return (*(const float **)member =
                lowtri_read_float_table(reader, value, call->batch, call->kv_heads));
}

/* The library checks the type. */
RULE_READER(read_dense) {
    const int64_t pairs[AXES] = {call->batch, call->heads, call->queries, call->keys};
    struct view mask;
    if (!lowtri_view(value, &reader->access, &mask)) return false;
    for (int axis = 0; axis < AXES; axis++) {
        if (mask.shape[axis] != 1 && mask.shape[axis] != pairs[axis]) return false;
    }
    *(lowtri_tensor *)member = lowtri_view_as_tensor(&mask);
    return true;
}

#define RULE(name, read) \
    { #name, read, offsetof(lowtri_attention, name) }

/* Searched in order. A rule that is missing here is left to Python. */
static const struct rule {
    const char *name;
    rule_reader *read;
    size_t offset;
} known_rules[] = {
    RULE(causal, read_causal),
    RULE(scale, read_scale),
    RULE(q_offset, read_q_offset),
    RULE(cache_lens, read_per_sequence),
    RULE(key_starts, read_per_sequence),
    RULE(key_ends, read_per_sequence),
    RULE(q_lens, read_per_sequence),
    RULE(prefix_lens, read_per_sequence),
    {"window", read_window, 0},
    RULE(softcap, read_softcap),
    RULE(sinks, read_per_head),
    RULE(visible, read_dense),
    RULE(blocked, read_dense),
    RULE(bias, read_dense),
    RULE(mask_below, read_mask_below),
    RULE(bias_scale, read_per_head),
    RULE(alibi_slopes, read_per_head),
    RULE(global_keys, read_global_keys),
    RULE(chunk, read_chunk),
    RULE(q_positions, read_positions),
    RULE(key_positions, read_positions),
    RULE(k_descale, read_descale),
    RULE(v_descale, read_descale),
    RULE(precision, read_precision),
    {"page_table", NULL, 0}, /* read with the shapes */
    {0},
};

static bool read_rules(struct reader *reader, PyObject *rules, lowtri_attention *call) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(rules, &at, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!name) return false;
        const struct rule *rule = known_rules;
        while (rule->name && (rule->name[0] != name[0] || strcmp(rule->name, name) != 0)) rule++;
        if (!rule->name) return false;
        if (value != Py_None && rule->read &&
            !rule->read(reader, value, call, (char *)call + rule->offset))
            return false;
    }
    return true;
}

/* ---- The call -------------------------------------------------------------------------------- */

enum { CONTEXT, Q, K, V, RULES, OUT, RETURN_LSE, THREADS, TOKEN_MAJOR, ARGUMENT_COUNT };

static bool read_shapes(struct reader *reader, PyObject *const *arguments, const struct view *q,
                        lowtri_attention *call) {
    struct view k, v;
    if (!lowtri_read_rows(reader, arguments[K], &k) ||
        !lowtri_read_rows(reader, arguments[V], &v) || q->type > LOWTRI_BF16 ||
        lowtri_view_width(&k) != q->shape[WIDTH] || v.shape[BATCH] != k.shape[BATCH] ||
        v.shape[HEADS] != k.shape[HEADS] || v.shape[TOKENS] != k.shape[TOKENS])
        return false;
    *call = (lowtri_attention){
        .size = sizeof *call,
        .batch = q->shape[BATCH],
        .heads = q->shape[HEADS],
        .kv_heads = k.shape[HEADS],
        .queries = q->shape[TOKENS],
        .keys = k.shape[TOKENS],
        .width = q->shape[WIDTH],
        .value_width = lowtri_view_width(&v),
        .q = lowtri_view_as_tensor(q),
        .k = lowtri_view_as_tensor(&k),
        .v = lowtri_view_as_tensor(&v),
    };
    PyObject *table = PyDict_GetItemString(arguments[RULES], "page_table");
    if (table && table != Py_None)
        return lowtri_read_pages(reader, table, &k, call->batch, &call->pages, &call->keys);
    return k.shape[BATCH] == call->batch || k.shape[BATCH] == 1;
}

static bool read_threads(PyObject *threads, bool on_torch, lowtri_attention *call) {
    if (threads != Py_None) return lowtri_read_int(threads, 1, &call->threads);
    if (on_torch) call->threads = (int32_t)lowtri_torch_threads();
    return call->threads >= 0;
}

static bool read_outputs(struct reader *reader, PyObject *out, PyObject *lse,
                         lowtri_attention *call) {
    const int64_t shape[AXES] = {call->batch, call->heads, call->queries, call->value_width};
    struct view view;
    if (!lowtri_read_rows(reader, out, &view) || !view.writable ||
        memcmp(view.shape, shape, sizeof shape) != 0)
        return false;
    call->out = lowtri_view_as_tensor(&view);
    if (lse == Py_None) return true;
    if (!lowtri_view(lse, &reader->access, &view)) return false;
    call->lse = (float *)view.data;
    return true;
}

static PyObject *attend(struct reader *reader, PyObject *const *arguments) {
    lowtri_context *context = lowtri_context_in(arguments[CONTEXT]);
    struct view q;
    lowtri_attention call;
    if (!context || !PyDict_Check(arguments[RULES]) || !PyBool_Check(arguments[RETURN_LSE]) ||
        !lowtri_read_rows(reader, arguments[Q], &q) || !read_shapes(reader, arguments, &q, &call) ||
        !read_rules(reader, arguments[RULES], &call) ||
        !read_threads(arguments[THREADS], q.is_tensor, &call))
        return NULL;

    PyObject *out = arguments[OUT] != Py_None
                        ? Py_NewRef(arguments[OUT])
                        : lowtri_new_output(arguments[Q], &q, call.value_width,
                                            arguments[TOKEN_MAJOR] == Py_True);
    if (!out) return NULL;
    PyObject *lse =
        arguments[RETURN_LSE] == Py_True ? lowtri_new_lse(arguments[Q], &q) : Py_NewRef(Py_None);
    PyObject *result = NULL;
    if (lse && read_outputs(reader, out, lse, &call) &&
        lowtri_attend_without_gil(context, &call, q.is_tensor, NULL) == LOWTRI_OK)
        result = lse == Py_None ? Py_NewRef(out) : PyTuple_Pack(2, out, lse);
    Py_XDECREF(lse);
    Py_DECREF(out);
    return result;
}

PyObject *lowtri_attend_directly(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count) {
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENT_COUNT);
    struct reader reader = {0};
    return lowtri_finish_reading(&reader, attend(&reader, arguments));
}
