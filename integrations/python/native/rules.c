#include "rules.h"

#include <string.h>

/* `member` is the field of `call` that has the rule's name. */
typedef bool rule_reader(struct reader *reader, PyObject *value, lowtri_attention *call,
                         void *member);

#define RULE_READER(name)                                                            \
    static bool name(__attribute__((unused)) struct reader *reader, PyObject *value, \
                     __attribute__((unused)) lowtri_attention *call,                 \
                     __attribute__((unused)) void *member)

RULE_READER(read_flag) {
    *(int32_t *)member = value == Py_True;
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
    static const char *const names[] = {"default", "fast", "f32", "half"}; /* lowtri_precision */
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

RULE_READER(read_per_token) {
    const int32_t **table = member;
    const bool of_queries = table == &call->q_positions || table == &call->q_segments;
    int64_t tokens;
    *table = lowtri_read_int_table(reader, value, call->batch, &tokens);
    return *table && tokens == (of_queries ? call->queries : call->keys);
}

RULE_READER(read_key_indices) {
    return lowtri_read_indices(reader, value, call->batch, call->queries, member);
}

RULE_READER(read_index_block) {
    int32_t keys;
    if (!lowtri_read_int(value, 1, &keys)) return false;
    call->key_indices.block_keys = keys;
    return true;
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
    struct view mask;
    if (!lowtri_view(value, &reader->access, &mask) || !lowtri_view_covers_pairs(&mask, call))
        return false;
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
    RULE(causal, read_flag),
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
    RULE(q_positions, read_per_token),
    RULE(key_positions, read_per_token),
    RULE(q_segments, read_per_token),
    RULE(key_segments, read_per_token),
    RULE(reproducible, read_flag),
    RULE(k_descale, read_descale),
    RULE(v_descale, read_descale),
    RULE(precision, read_precision),
    RULE(key_indices, read_key_indices),
    {"index_block", read_index_block, 0},
    {"page_table", NULL, 0}, /* read with the shapes */
    {0},
};

bool lowtri_read_rules(struct reader *reader, PyObject *rules, lowtri_attention *call) {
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
    return call->key_indices.data || !call->key_indices.block_keys;
}
