/* MultiHeadAttention. Its masks are finite biases, so they go through the terms. */
#include <float.h>
#include <math.h>

#include "nodes/forms.h"
#include "nodes/heads.h"
#include "scores/terms.h"

enum { QUERY, KEY, VALUE, BIAS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE, INPUT_COUNT };

struct multi_head {
    int64_t heads;
    bool is_causal;
    float scale; /* zero: the default */
    float padding_bias;
};

static bool match(struct claim *claim, node_ref node, void *settings) {
    static const char *const attributes[] = {"mask_filter_value", "num_heads", "scale",
                                             "unidirectional", NULL};
    static const char *const later[] = {"past_sequence_length", "cache_indirection", NULL};
    if (!claim_operator(claim, node, &(struct served){1, INPUT_COUNT, attributes, later}))
        return false;
    struct multi_head *own = settings;
    *own = (struct multi_head){
        .heads = int_attribute(node, "num_heads", 0),
        .is_causal = int_attribute(node, "unidirectional", 0) == 1,
        .scale = float_attribute(node, "scale", 0),
        .padding_bias = float_attribute(node, "mask_filter_value", -10000),
    };

    value_ref q = input_of(node, QUERY), k = input_of(node, KEY), v = input_of(node, VALUE);
    if (element_type(q) != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
        return decline(claim, "it is not in float32");
    if (!k || !v) return decline(claim, "its keys and values are packed");
    const int pasts = !!input_of(node, PAST_KEY) + !!input_of(node, PAST_VALUE);
    const int presents = !!output_of(node, PRESENT_KEY) + !!output_of(node, PRESENT_VALUE);
    if (pasts == 1 || presents == 1 || pasts > presents)
        return decline(claim, "it has only part of a cache");
    return require_attribute(claim, node, "num_heads", own->heads > 0) &&
           require_narrow_heads(claim, q, own->heads) && require_narrow_heads(claim, v, own->heads);
}

/* ---- The projections' bias ---- */

struct biasing {
    const float *from, *bias;
    float *to;
    int64_t columns;
};

static void add_bias_to_tokens(void *work, int64_t begin, int64_t end) {
    const struct biasing *job = work;
    for (int64_t first = begin * job->columns; first < end * job->columns; first += job->columns)
        for (int64_t i = 0; i < job->columns; i++)
            job->to[first + i] = job->from[first + i] + job->bias[i];
}

/* K and V that come split into heads have had theirs. */
static bool add_biases(struct run *run, const struct tensor *inputs, struct heads *qkv) {
    int64_t columns = 0;
    for (int i = QUERY; i <= VALUE; i++) columns += qkv[i].count * qkv[i].width;
    if (inputs[BIAS].count != columns)
        return fail(run, "bias needs %lld entries", (long long)columns);
    const float *bias = inputs[BIAS].data;
    for (int i = QUERY; i <= VALUE && inputs[i].rank == 3; i++) {
        struct biasing job = {inputs[i].data, bias,
                              make_scratch(run, inputs[i].count, sizeof(float)),
                              qkv[i].count * qkv[i].width};
        if (!job.to) return false;
        run_ranges(run, qkv[i].batch * qkv[i].tokens, job.columns, add_bias_to_tokens, &job);
        qkv[i].tensor.data = job.to;
        bias += job.columns;
    }
    return true;
}

/* ---- The masks ---- */

/* The mask is a length for each sequence, perhaps followed by offsets that say nothing more. Or it
 * is positive for each key that counts, for all queries or for each. */
static bool add_padding(struct run *run, const struct tensor *mask, float padding_bias,
                        struct scored_call *scored) {
    const int64_t batch = scored->call.batch, keys = scored->call.keys;
    const int64_t rows = mask->rank == 3 ? scored->call.queries : 1;
    const bool has_lengths = mask->rank == 1;
    if (has_lengths ? mask->count != batch && mask->count != 3 * batch + 2
                    : mask->rank < 2 || mask->rank > 3 || mask->shape[0] != batch ||
                          mask->shape[mask->rank - 1] != keys || mask->count != batch * rows * keys)
        return fail(run,
                    "key_padding_mask is not [batch], [batch, keys] or [batch, queries, keys]");
    float *bias = make_scratch(run, batch * rows * keys, sizeof *bias);
    if (!bias) return false;
    const int32_t *entries = mask->data;
    for (int64_t row = 0; row < batch * rows; row++) {
        for (int64_t key = 0; key < keys; key++) {
            const bool counts = has_lengths ? key < entries[row] : entries[row * keys + key] > 0;
            bias[row * keys + key] = counts ? 0 : padding_bias;
        }
    }
    const int64_t shape[] = {batch, 1, rows, keys};
    const struct tensor tensor = {.data = bias, .type = LOWTRI_F32, .rank = 4, .shape = shape};
    struct term *term = &scored->terms[scored->term_count++];
    return view_mask(run, &tensor, "key_padding_mask", &scored->call, &term->entries);
}

/* Later keys get the lowest float, and so tie with padding of that value. Each row of the mask is
 * the one above, moved along by a key, so one line holds them all. But the runtime shows the last
 * query every key, which takes whole rows if there are more new keys than queries. */
static bool add_causal_fill(struct run *run, int64_t past_keys, struct scored_call *scored) {
    const int64_t queries = scored->call.queries, keys = scored->call.keys;
    const bool is_line = keys <= past_keys + queries;
    const int64_t count = is_line ? queries + keys : queries * keys;
    bool *is_later = make_scratch(run, count, sizeof *is_later);
    if (!is_later) return false;
    for (int64_t i = 0; i < count; i++)
        is_later[i] = is_line ? i > queries + past_keys
                              : i / keys < queries - 1 && i % keys > past_keys + i / keys;
    const lowtri_tensor entries = {.data = is_later + (is_line ? queries : 0),
                                   .type = LOWTRI_BOOL,
                                   .layout = LOWTRI_STRIDED,
                                   .token_stride = is_line ? -1 : keys,
                                   .element_stride = 1};
    scored->terms[scored->term_count++] = (struct term){FILL_WHERE_TRUE, entries, -FLT_MAX};
    return true;
}

static bool add_score_bias(struct run *run, const struct tensor *bias, struct scored_call *scored) {
    if (bias->rank != 4 || bias->shape[3] != scored->call.keys)
        return fail(run, "attention_bias needs 4 axes, and %lld keys",
                    (long long)scored->call.keys);
    struct term *term = &scored->terms[scored->term_count++];
    return view_mask(run, bias, "attention_bias", &scored->call, &term->entries);
}

static bool run_node(struct run *run, const void *settings) {
    static const char *const names[] = {"query", "key", "value"};
    const struct multi_head *own = settings;
    struct tensor inputs[INPUT_COUNT];
    struct heads qkv[3];
    if (!read_inputs(run, inputs, INPUT_COUNT)) return false;
    if (inputs[QUERY].rank != 3 || inputs[KEY].rank != inputs[VALUE].rank)
        return fail(run, "query needs 3 axes, and key as many as value");
    for (int i = QUERY; i <= VALUE; i++) {
        if (!split_heads(run, &inputs[i], names[i], own->heads, &qkv[i])) return false;
        if (qkv[i].count != own->heads)
            return fail(run, "%s does not have num_heads heads", names[i]);
    }
    if (qkv[KEY].tokens != qkv[VALUE].tokens) return fail(run, "K and V have different lengths");
    const bool is_causal = own->is_causal && qkv[QUERY].tokens > 1;
    const int64_t fresh_keys = qkv[KEY].tokens;

    struct scored_call scored = {0};
    lowtri_attention *call = &scored.call;
    if ((inputs[BIAS].is_given && !add_biases(run, inputs, qkv)) ||
        !join_past(run, PRESENT_KEY, &inputs[PAST_KEY], &qkv[KEY]) ||
        !join_past(run, PRESENT_VALUE, &inputs[PAST_VALUE], &qkv[VALUE]) ||
        !begin_call(run, &qkv[QUERY], &qkv[KEY], &qkv[VALUE], true, call))
        return false;
    call->has_scale = 1;
    call->scale = own->scale != 0 ? own->scale : 1 / sqrtf((float)call->width);
    if (is_causal && fresh_keys == call->queries && !inputs[PADDING].is_given &&
        !inputs[SCORE_BIAS].is_given && suits_library(call)) {
        call->causal = 1;
        return attend_any(run, call);
    }
    return (!inputs[PADDING].is_given ||
            add_padding(run, &inputs[PADDING], own->padding_bias, &scored)) &&
           (!is_causal || add_causal_fill(run, call->keys - fresh_keys, &scored)) &&
           (!inputs[SCORE_BIAS].is_given || add_score_bias(run, &inputs[SCORE_BIAS], &scored)) &&
           attend_with_terms(run, &scored);
}

const struct form multi_head_form = {CONTRIB_DOMAIN, "MultiHeadAttention",
                                     sizeof(struct multi_head), match, run_node};
