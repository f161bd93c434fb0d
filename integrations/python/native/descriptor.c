#include "descriptor.h"

#include <string.h>

#include "view.h"

enum kind { INT32, INT64, FLOAT, POINTER, TENSOR };

struct field {
    const char *name;
    size_t offset;
    enum kind kind;
};

#define FIELD(descriptor, member, kind) \
    { #member, offsetof(descriptor, member), kind }
#define ATTENTION(member, kind) FIELD(lowtri_attention, member, kind)
#define GRADIENT(member, kind) FIELD(lowtri_gradients, member, kind)
#define APPEND(member, kind) FIELD(lowtri_append, member, kind)
#define MERGE(member, kind) FIELD(lowtri_merge, member, kind)

/* Searched in order, so the fields of every call come first. */
static const struct field attention_fields[] = {
    ATTENTION(batch, INT64),
    ATTENTION(heads, INT64),
    ATTENTION(kv_heads, INT64),
    ATTENTION(queries, INT64),
    ATTENTION(keys, INT64),
    ATTENTION(width, INT64),
    ATTENTION(value_width, INT64),
    ATTENTION(q, TENSOR),
    ATTENTION(k, TENSOR),
    ATTENTION(v, TENSOR),
    ATTENTION(out, TENSOR),
    ATTENTION(causal, INT32),
    ATTENTION(cache_lens, POINTER),
    ATTENTION(lse, POINTER),
    ATTENTION(precision, INT32),
    ATTENTION(threads, INT32),
    ATTENTION(has_scale, INT32),
    ATTENTION(scale, FLOAT),
    ATTENTION(softcap, FLOAT),
    ATTENTION(alibi_slopes, POINTER),
    ATTENTION(sinks, POINTER),
    ATTENTION(k_descale, POINTER),
    ATTENTION(v_descale, POINTER),
    ATTENTION(has_q_offset, INT32),
    ATTENTION(q_offset, INT32),
    ATTENTION(q_offsets, POINTER),
    ATTENTION(q_positions, POINTER),
    ATTENTION(key_positions, POINTER),
    ATTENTION(key_starts, POINTER),
    ATTENTION(key_ends, POINTER),
    ATTENTION(q_lens, POINTER),
    ATTENTION(prefix_lens, POINTER),
    ATTENTION(has_window_left, INT32),
    ATTENTION(window_left, INT32),
    ATTENTION(has_window_right, INT32),
    ATTENTION(window_right, INT32),
    ATTENTION(global_keys, INT32),
    ATTENTION(chunk, INT32),
    ATTENTION(visible, TENSOR),
    ATTENTION(blocked, TENSOR),
    ATTENTION(block_mask, TENSOR),
    ATTENTION(block_rows, INT32),
    ATTENTION(block_keys, INT32),
    ATTENTION(bias, TENSOR),
    ATTENTION(bias_scale, POINTER),
    ATTENTION(has_mask_below, INT32),
    ATTENTION(mask_below, FLOAT),
    ATTENTION(cu_seqlens_q, POINTER),
    ATTENTION(cu_seqlens_k, POINTER),
    ATTENTION(pages.table, POINTER),
    ATTENTION(pages.stride, INT64),
    ATTENTION(pages.page_size, INT64),
    ATTENTION(pages.page_count, INT64),
    ATTENTION(q_segments, POINTER),
    ATTENTION(key_segments, POINTER),
    ATTENTION(dropout_seed, INT64),
    ATTENTION(dropout, FLOAT),
    ATTENTION(reproducible, INT32),
    ATTENTION(has_dropout_seed, INT64),
    ATTENTION(key_indices.data, POINTER),
    ATTENTION(key_indices.count, INT64),
    ATTENTION(key_indices.heads, INT64),
    ATTENTION(key_indices.block_keys, INT64),
    {0},
};

static const struct field gradient_fields[] = {
    GRADIENT(d_out, TENSOR),    GRADIENT(d_lse, POINTER),
    GRADIENT(d_q, TENSOR),      GRADIENT(d_k, TENSOR),
    GRADIENT(d_v, TENSOR),      GRADIENT(d_bias, TENSOR),
    GRADIENT(d_sinks, POINTER), {0},
};

static const struct field append_fields[] = {
    APPEND(batch, INT64),
    APPEND(kv_heads, INT64),
    APPEND(tokens, INT64),
    APPEND(keys, INT64),
    APPEND(width, INT64),
    APPEND(value_width, INT64),
    APPEND(k, TENSOR),
    APPEND(v, TENSOR),
    APPEND(k_cache, TENSOR),
    APPEND(v_cache, TENSOR),
    APPEND(cache_lens, POINTER),
    APPEND(token_lens, POINTER),
    APPEND(cu_seqlens, POINTER),
    APPEND(k_descale, POINTER),
    APPEND(v_descale, POINTER),
    APPEND(pages.table, POINTER),
    APPEND(pages.stride, INT64),
    APPEND(pages.page_size, INT64),
    APPEND(pages.page_count, INT64),
    {0},
};

static const struct field merge_fields[] = {
    MERGE(batch, INT64),   MERGE(heads, INT64), MERGE(queries, INT64), MERGE(value_width, INT64),
    MERGE(sinks, POINTER), MERGE(out, TENSOR),  MERGE(lse, POINTER),   {0},
};

static const struct field part_fields[] = {
    FIELD(lowtri_part, out, TENSOR),
    FIELD(lowtri_part, lse, POINTER),
    {0},
};

bool lowtri_read_pointer(PyObject *array, void **pointer) {
    struct view view;
    if (!lowtri_view_array(array, &view)) return false;
    *pointer = view.data;
    return true;
}

static bool read_tensor(PyObject *pair, lowtri_tensor *tensor) {
    PyObject *array;
    int type;
    struct view view;
    if (!PyArg_Parse(pair, "(Oi)", &array, &type) || !lowtri_view_array(array, &view)) return false;
    view.type = type;
    *tensor = lowtri_view_as_tensor(&view);
    return true;
}

static bool read_value(PyObject *value, enum kind kind, void *member) {
    switch (kind) {
    case INT32: return PyArg_Parse(value, "i", member);
    case INT64: return (*(int64_t *)member = PyLong_AsLongLong(value)) != -1 || !PyErr_Occurred();
    case FLOAT: return PyArg_Parse(value, "f", member);
    case POINTER: return lowtri_read_pointer(value, member);
    default: return read_tensor(value, member);
    }
}

static bool read_fields(PyObject *fields, const struct field *table, void *descriptor) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(fields, &at, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!name) return false;
        const struct field *field = table;
        while (field->name && (field->name[0] != name[0] || strcmp(field->name, name) != 0))
            field++;
        if (!field->name) {
            PyErr_SetObject(PyExc_KeyError, key);
            return false;
        }
        if (!read_value(value, field->kind, (char *)descriptor + field->offset)) return false;
    }
    return true;
}

bool lowtri_read_attention(PyObject *fields, lowtri_attention *call) {
    *call = (lowtri_attention){.size = sizeof *call};
    return read_fields(fields, attention_fields, call);
}

bool lowtri_read_gradients(PyObject *fields, lowtri_gradients *gradients) {
    *gradients = (lowtri_gradients){.size = sizeof *gradients};
    return read_fields(fields, gradient_fields, gradients);
}

bool lowtri_read_append(PyObject *fields, lowtri_append *call) {
    *call = (lowtri_append){.size = sizeof *call};
    return read_fields(fields, append_fields, call);
}

bool lowtri_read_merge(PyObject *fields, lowtri_merge *call) {
    *call = (lowtri_merge){.size = sizeof *call};
    return read_fields(fields, merge_fields, call);
}

bool lowtri_read_part(PyObject *fields, lowtri_part *part) {
    *part = (lowtri_part){0};
    return read_fields(fields, part_fields, part);
}
