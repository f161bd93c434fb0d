#include "rules.h"

#include <string.h>

#include "dispatch/profile/names.h"
#include "kernels/contract/range.h"
#include "tables.h"

static PyObject *given(const struct request *request, const char *name);

/* `member` is the field of `call` that the table names. */
#define UNUSED __attribute__((unused))
#define RULE_READER(function)                                                              \
    bool function(UNUSED struct request *request, UNUSED struct reader *reader,            \
                  UNUSED const char *name, PyObject *value, UNUSED lowtri_attention *call, \
                  UNUSED void *member)

typedef RULE_READER(rule_reader);

/* ---- Numbers --------------------------------------------------------------------------------- */

static RULE_READER(read_flag) {
    if (!PyBool_Check(value)) value = lowtri_convert(reader, "flag", "sO", name, value);
    *(int32_t *)member = value == Py_True;
    return value;
}

static RULE_READER(read_real) {
    return lowtri_read_real(reader, name, value, member);
}

static RULE_READER(read_scale) {
    call->has_scale = true;
    return lowtri_read_real(reader, name, value, member);
}

static RULE_READER(read_dropout) {
    return lowtri_read_real(reader, name, value, member) &&
           (call->dropout == 0 || given(request, "dropout_seed") ||
            lowtri_refuse(
                "dropout needs a dropout_seed, which says what is dropped in both passes"));
}

static RULE_READER(read_seed) {
    call->has_dropout_seed = true;
    value = lowtri_convert(reader, "signed_seed", "(O)", value);
    return value && PyArg_Parse(value, "K", member);
}

static RULE_READER(read_precision) {
    for (int32_t i = 0; PyUnicode_Check(value) && i < PRECISION_COUNT; i++) {
        call->precision = i;
        if (PyUnicode_CompareWithASCIIString(value, lowtri_precision_names[i]) == 0) return true;
    }
    PyObject *names = lowtri_precisions(NULL, NULL);
    if (names) lowtri_refuse("precision is %R, not one of %R", value, names);
    Py_XDECREF(names);
    return false;
}

/* ---- Extents --------------------------------------------------------------------------------- */

/* Whether a query can lie more than INT32_MAX positions from a key. */
static int is_freely_placed(const struct request *request) {
    return given(request, "q_offset") || given(request, "q_positions");
}

static bool read_side(PyObject *side, int32_t *has_side, int32_t *extent) {
    *has_side = side != Py_None;
    *extent = 0;
    return !*has_side || lowtri_read_int(side, 0, extent);
}

static bool read_sides(PyObject *pair, lowtri_attention *call) {
    return PyTuple_CheckExact(pair) && PyTuple_Size(pair) == 2 &&
           read_side(PyTuple_GetItem(pair, 0), &call->has_window_left, &call->window_left) &&
           read_side(PyTuple_GetItem(pair, 1), &call->has_window_right, &call->window_right);
}

static RULE_READER(read_window) {
    if (read_sides(value, call) && max64(call->window_left, call->window_right) < INT32_MAX)
        return true;
    value = lowtri_convert(reader, "window", "Oi", value, is_freely_placed(request));
    return value && read_sides(value, call);
}

static RULE_READER(read_global_keys) {
    if (!lowtri_read_integer(reader, name, value, 0, INT32_MAX, member)) return false;
    /* An endless window already holds them, and reaches the library as no window at all. */
    if (!call->has_window_left && !call->has_window_right && given(request, "window"))
        call->global_keys = 0;
    return true;
}

static RULE_READER(read_chunk) {
    if (lowtri_read_int(value, 1, member)) return true;
    value = lowtri_convert(reader, "extent", "sOi", name, value, is_freely_placed(request));
    return value && PyArg_Parse(value, "i", member);
}

/* ---- Small arrays ---------------------------------------------------------------------------- */

static RULE_READER(read_per_sequence) {
    return (*(const int32_t **)member = lowtri_read_per_sequence(reader, name, value, call->batch));
}

static RULE_READER(read_q_offset) {
    call->has_q_offset = PyLong_CheckExact(value);
    return call->has_q_offset
               ? lowtri_read_integer(reader, name, value, INT32_MIN, INT32_MAX, member)
               : read_per_sequence(request, reader, name, value, call, &call->q_offsets);
}

static RULE_READER(read_per_query) {
    const int64_t batch = request->q_view.shape[BATCH];
    return (*(const int32_t **)member =
                lowtri_read_per_token(reader, name, value, batch, call->queries));
}

static RULE_READER(read_per_key) {
    const int64_t batch = call->cu_seqlens_k ? 1 : call->batch;
    return (*(const int32_t **)member =
                lowtri_read_per_token(reader, name, value, batch, call->keys));
}

static RULE_READER(read_per_head) {
    return (*(const float **)member =
                lowtri_read_per_head(reader, name, value, call->batch, call->heads));
}

static RULE_READER(read_descale) {
    return (*(const float **)member =
                lowtri_read_descale(reader, name, value, call->batch, call->kv_heads));
}

static RULE_READER(read_indices) {
    return lowtri_read_indices(reader, value, request->q_view.shape[BATCH], call->queries, member);
}

static RULE_READER(read_index_block) {
    int32_t keys;
    if (!call->key_indices.data) return lowtri_refuse("index_block needs key_indices");
    if (!lowtri_read_integer(reader, name, value, 1, INT32_MAX, &keys)) return false;
    call->key_indices.block_keys = keys;
    return true;
}

/* ---- Masks. Those that the library can read in place are never copied. ----------------------- */

/* The entries that a mask needs along an axis of tokens. Blocks may reach past the last token, and
 * a packed batch's mask past its longest sequence. */
static int64_t entries_needed(const lowtri_attention *call, int64_t tokens, const int32_t *bounds,
                              int64_t block, int64_t entries) {
    if (bounds) tokens = 0;
    for (int64_t i = 0; bounds && i < call->batch; i++)
        tokens = max64(tokens, (int64_t)bounds[i + 1] - bounds[i]);
    if (block) tokens = tokens / block + (tokens % block != 0);
    return block || bounds ? max64(tokens, entries) : tokens;
}

static bool read_mask(struct request *request, const char *name, PyObject *value, bool has_blocks,
                      struct view *mask) {
    const lowtri_attention *call = &request->call;
    if (!lowtri_read_array(&request->reader, name, value, mask)) return false;
    const int64_t rows = entries_needed(call, call->queries, call->cu_seqlens_q,
                                        has_blocks ? call->block_rows : 0, mask->shape[TOKENS]);
    const int64_t keys = entries_needed(call, call->keys, call->cu_seqlens_k,
                                        has_blocks ? call->block_keys : 0, mask->shape[WIDTH]);
    return lowtri_view_broadcasts(mask, (int64_t[]){call->batch, call->heads, rows, keys}) ||
           lowtri_refuse_shape(&request->reader, name, value,
                               "which does not broadcast to (%lld, %lld, %lld, %lld)", call->batch,
                               call->heads, rows, keys);
}

static RULE_READER(read_booleans) {
    struct view mask;
    if (!read_mask(request, name, value, member == &call->block_mask, &mask)) return false;
    if (mask.type != LOWTRI_BOOL) {
        value = lowtri_convert(reader, "booleans", "sO", name, value);
        if (!value || !lowtri_view_array(value, &mask)) return false;
    }
    *(lowtri_tensor *)member = lowtri_view_as_tensor(&mask);
    return true;
}

static const char *const unpaired_blocks = "block_mask and block_size must be given together";

static RULE_READER(read_block_size) {
    if (!given(request, "block_mask")) return lowtri_refuse(unpaired_blocks);
    value = lowtri_convert(reader, "block_size", "(O)", value);
    return value && PyArg_ParseTuple(value, "ii", &call->block_rows, &call->block_keys);
}

static RULE_READER(read_block_mask) {
    return call->block_rows ? read_booleans(request, reader, name, value, call, member)
                            : lowtri_refuse(unpaired_blocks);
}

static RULE_READER(read_mask_below) {
    call->has_mask_below = true;
    return given(request, "bias") ? lowtri_read_real(reader, name, value, member)
                                  : lowtri_refuse("mask_below needs a bias");
}

static RULE_READER(read_bias) {
    struct view bias;
    if (!read_mask(request, name, value, false, &bias)) return false;
    if (!lowtri_view_is_float(&bias)) {
        PyObject *limit = call->has_mask_below ? given(request, "mask_below") : Py_None;
        value = lowtri_convert(reader, "narrow_bias", "OO", value, limit);
        if (!value || !lowtri_view_array(value, &bias)) return false;
        call->has_mask_below = false; /* it has been applied, before any rounding */
        call->mask_below = 0;
    }
    call->bias = lowtri_view_as_tensor(&bias);
    return true;
}

/* ---- The table ------------------------------------------------------------------------------- */

#define RULE(name, read, type) \
    { #name, read, type, offsetof(lowtri_attention, name) }

enum { PAGE_TABLE, CU_SEQLENS_Q, CU_SEQLENS_K };

/* Read in this order, so a reader may rely on those above it. Add a rule at the end: PyTorch's op
 * takes its last arguments from here, and saved programs know their order. */
static const struct rule {
    const char *name;
    rule_reader *read; /* NULL if it is read with the sizes */
    const char *op_type;
    size_t offset;
} known_rules[] = {
    [PAGE_TABLE] = {"page_table", NULL, "Tensor", 0},
    [CU_SEQLENS_Q] = RULE(cu_seqlens_q, NULL, "Tensor"),
    [CU_SEQLENS_K] = RULE(cu_seqlens_k, NULL, "Tensor"),
    RULE(causal, read_flag, "bool"),
    RULE(scale, read_scale, "float"),
    RULE(q_offset, read_q_offset, "SymInt"),
    RULE(cache_lens, read_per_sequence, "Tensor"),
    RULE(key_starts, read_per_sequence, "Tensor"),
    RULE(key_ends, read_per_sequence, "Tensor"),
    RULE(q_lens, read_per_sequence, "Tensor"),
    RULE(prefix_lens, read_per_sequence, "Tensor"),
    {"window", read_window, "int[]", 0},
    RULE(global_keys, read_global_keys, "SymInt"),
    RULE(chunk, read_chunk, "SymInt"),
    RULE(softcap, read_real, "float"),
    RULE(sinks, read_per_head, "Tensor"),
    RULE(visible, read_booleans, "Tensor"),
    RULE(blocked, read_booleans, "Tensor"),
    RULE(mask_below, read_mask_below, "float"),
    RULE(bias, read_bias, "Tensor"),
    RULE(bias_scale, read_per_head, "Tensor"),
    {"block_size", read_block_size, "int[]", 0},
    RULE(block_mask, read_block_mask, "Tensor"),
    RULE(alibi_slopes, read_per_head, "Tensor"),
    RULE(q_positions, read_per_query, "Tensor"),
    RULE(key_positions, read_per_key, "Tensor"),
    RULE(k_descale, read_descale, "Tensor"),
    RULE(v_descale, read_descale, "Tensor"),
    RULE(precision, read_precision, "str"),
    RULE(q_segments, read_per_query, "Tensor"),
    RULE(key_segments, read_per_key, "Tensor"),
    RULE(dropout, read_dropout, "float"),
    RULE(dropout_seed, read_seed, "Tensor"),
    RULE(reproducible, read_flag, "bool"),
    RULE(key_indices, read_indices, "Tensor"),
    {"index_block", read_index_block, "SymInt", 0},
};

enum { RULE_COUNT = sizeof known_rules / sizeof *known_rules };
_Static_assert((int)RULE_COUNT <= (int)MAX_RULES, "a request has room for every rule");

/* RULE_COUNT if there is no such rule. */
static int place_of(const char *name) {
    const struct rule *rule = known_rules, *end = known_rules + RULE_COUNT;
    while (rule < end && (rule->name[0] != name[0] || strcmp(rule->name, name) != 0)) rule++;
    return (int)(rule - known_rules);
}

static PyObject *given(const struct request *request, const char *name) {
    return request->given[place_of(name)];
}

PyObject *lowtri_rule_types(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(no_arguments)) {
    PyObject *types = PyDict_New();
    for (int i = 0; types && i < RULE_COUNT; i++) {
        PyObject *type = PyUnicode_FromString(known_rules[i].op_type);
        if (!type || PyDict_SetItemString(types, known_rules[i].name, type) < 0) Py_CLEAR(types);
        Py_XDECREF(type);
    }
    return types;
}

/* ---- A whole call ---------------------------------------------------------------------------- */

static bool find_rules(struct request *request) {
    PyObject *key, *value;
    if (!PyDict_Check(request->rules)) return lowtri_refuse("the rules must be a dict");
    for (Py_ssize_t at = 0; PyDict_Next(request->rules, &at, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!name) return false;
        const int place = place_of(name);
        if (place == RULE_COUNT)
            return PyErr_Format(PyExc_TypeError, "unexpected keyword argument %R", key);
        if (value == Py_None) continue;
        request->given[place] = value;
        if (known_rules[place].read) request->unread |= 1ULL << place;
    }
    return true;
}

static bool read_tensors(struct request *request, struct view *k, struct view *v) {
    struct reader *reader = &request->reader;
    const lowtri_attention *call = &request->call;
    const int q_traits = request->given[CU_SEQLENS_Q] ? ROWS_PACKED : 0;
    const int traits =
        (request->given[CU_SEQLENS_K] ? ROWS_PACKED : 0) | (request->is_backward ? 0 : ROWS_STORED);
    if (!lowtri_read_rows(reader, "q", request->q, q_traits, &request->q_view) ||
        !lowtri_read_rows(reader, "k", request->k, traits, k) ||
        !lowtri_read_rows(reader, "v", request->v, traits, v))
        return false;
    lowtri_describe_rows(&request->q_view, k, v, &request->call);

    /* The library would read a zero in kv_heads or value_width as "the default". */
    if (!call->kv_heads || call->heads % call->kv_heads)
        return lowtri_refuse("q has %lld heads, which is no multiple of k's %lld kv_heads",
                             call->heads, call->kv_heads);
    if (lowtri_view_width(k) != call->width)
        return lowtri_refuse("k has width %lld, but q has width %lld", lowtri_view_width(k),
                             call->width);
    if (v->shape[TOKENS] != call->keys || !call->value_width ||
        (v->shape[HEADS] != call->kv_heads && v->shape[HEADS] != 1))
        return lowtri_refuse_shape(reader, "v", request->v,
                                   "which does not go with k's %lld heads of %lld keys",
                                   call->kv_heads, call->keys);
    return true;
}

bool lowtri_read_sizes(struct request *request) {
    struct reader *reader = &request->reader;
    lowtri_attention *call = &request->call;
    struct view k, v;
    if (!find_rules(request) || !read_tensors(request, &k, &v)) return false;
    PyObject *q_bounds = request->given[CU_SEQLENS_Q], *k_bounds = request->given[CU_SEQLENS_K];
    PyObject *page_table = request->given[PAGE_TABLE];
    if (q_bounds && !(call->cu_seqlens_q = lowtri_read_bounds(reader, "cu_seqlens_q", q_bounds,
                                                              call->queries, &call->batch)))
        return false;

    int64_t k_batch = k.shape[BATCH], v_batch = v.shape[BATCH];
    if (k_bounds && page_table)
        return lowtri_refuse("cu_seqlens_k cannot go with page_table: give lengths as cache_lens");
    if (k_bounds) {
        call->cu_seqlens_k =
            lowtri_read_bounds(reader, "cu_seqlens_k", k_bounds, call->keys, &k_batch);
        return call->cu_seqlens_k &&
               (k_batch == call->batch ||
                lowtri_refuse("cu_seqlens_k has %lld sequences, but q has %lld", k_batch,
                              call->batch));
    }
    if (page_table && request->is_backward)
        return lowtri_refuse("page_table is set, but a paged cache has no gradient");
    if (page_table && v_batch != k_batch)
        return lowtri_refuse("v has %lld pages, but k has %lld", v_batch, k_batch);
    if (page_table)
        return lowtri_read_pages(reader, page_table, &k, call->batch, &call->pages, &call->keys);
    return ((k_batch == call->batch || k_batch == 1) && (v_batch == call->batch || v_batch == 1)) ||
           lowtri_refuse("k and v have batches of %lld and %lld, but q has %lld", k_batch, v_batch,
                         call->batch);
}

bool lowtri_read_request(struct request *request) {
    if (!lowtri_read_sizes(request)) return false;
    lowtri_attention *call = &request->call;
    for (; request->unread; request->unread &= request->unread - 1) {
        const int place = __builtin_ctzll(request->unread);
        const struct rule *rule = &known_rules[place];
        if (!rule->read(request, &request->reader, rule->name, request->given[place], call,
                        (char *)call + rule->offset))
            return false;
    }
    return true;
}
