/* GroupQueryAttention. */
#include <math.h>
#include <string.h>

#include "nodes/forms.h"
#include "nodes/group_cache.h"
#include "nodes/rotary.h"
#include "nodes/rows.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_COLUMNS,
    TOTAL,
    COS,
    SIN,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
    INPUT_COUNT
};

struct group_query {
    int64_t heads, kv_heads;
    int64_t window; /* the keys that a row sees, its own included; -1 is all */
    bool is_causal, rotates, is_interleaved, has_zero_sink;
    float scale, softcap; /* zero: the default */
};

static bool match_attributes(struct claim *claim, node_ref node, struct group_query *own) {
    *own = (struct group_query){
        .heads = int_attribute(node, "num_heads", 0),
        .kv_heads = int_attribute(node, "kv_num_heads", 0),
        .window = int_attribute(node, "local_window_size", -1),
        .is_causal = int_attribute(node, "causal", 1) == 1,
        .rotates = int_attribute(node, "do_rotary", 0) == 1,
        .is_interleaved = int_attribute(node, "rotary_interleaved", 0) == 1,
        .has_zero_sink = int_attribute(node, "smooth_softmax", 0) == 1,
        .scale = float_attribute(node, "scale", 0),
        .softcap = float_attribute(node, "softcap", 0),
    };
    static const char *const unused[] = {"kv_cache_bit_width", "qk_output", "sliding_window_cache",
                                         NULL};
    for (int i = 0; unused[i]; i++)
        require_attribute(claim, node, unused[i], int_attribute(node, unused[i], 0) == 0);
    static const char *const quantising[] = {"k_quant_type", "v_quant_type", NULL};
    for (int i = 0; quantising[i]; i++)
        require_attribute(claim, node, quantising[i],
                          !has_attribute(node, quantising[i]) ||
                              string_attribute_is(node, quantising[i], "NONE"));
    require_attribute(claim, node, "num_heads", own->heads > 0 && own->heads <= INT32_MAX);
    require_attribute(claim, node, "kv_num_heads",
                      own->kv_heads > 0 && own->heads % own->kv_heads == 0);
    require_attribute(claim, node, "causal", int_attribute(node, "causal", 1) == own->is_causal);
    require_attribute(claim, node, "local_window_size",
                      own->window == -1 ||
                          (own->is_causal && own->window > 0 && own->window <= INT32_MAX));
    require_attribute(claim, node, "scale", isfinite(own->scale));
    require_softcap(claim, node, own->softcap);
    return !claim->is_declined;
}

static bool match(struct claim *claim, node_ref node, void *settings) {
    /* The epsilons act only on inputs that are declined. */
    static const char *const attributes[] = {"causal",
                                             "do_rotary",
                                             "k_norm_epsilon",
                                             "k_quant_type",
                                             "kv_cache_bit_width",
                                             "kv_num_heads",
                                             "local_window_size",
                                             "num_heads",
                                             "q_norm_epsilon",
                                             "qk_norm_epsilon",
                                             "qk_output",
                                             "rotary_interleaved",
                                             "scale",
                                             "sliding_window_cache",
                                             "smooth_softmax",
                                             "softcap",
                                             "v_quant_type",
                                             NULL};
    static const char *const later[] = {"k_scale",       "v_scale",       "q_norm_weight",
                                        "k_norm_weight", "query_seqlens", NULL};
    struct group_query *own = settings;
    if (!claim_operator(claim, node, &(struct served){1, INPUT_COUNT, attributes, later}) ||
        !match_attributes(claim, node, own))
        return false;

    value_ref q = input_of(node, QUERY), k = input_of(node, KEY), past = input_of(node, PAST_KEY);
    const int32_t type = lowtri_type_of(element_type(q));
    if (type != LOWTRI_F32 && type != LOWTRI_F16)
        return decline(claim, "it is not in float32 or float16");
    for (int i = 0; i < 2; i++) {
        value_ref cache = past ? input_of(node, PAST_KEY + i) : output_of(node, PRESENT_KEY + i);
        if (cache && element_type(cache) != element_type(q))
            return decline(claim, "its cache has another type than its queries");
    }
    if (!k != !input_of(node, VALUE) || !past != !input_of(node, PAST_VALUE))
        return decline(claim, "it has keys without values, or values without keys");
    if (own->rotates && !(input_of(node, COS) && input_of(node, SIN)))
        return decline(claim, "it rotates without cos_cache and sin_cache");
    return require_narrow_heads(claim, q, own->heads + (k ? 0 : 2 * own->kv_heads));
}

static bool read_heads(struct run *run, const struct group_query *own, const struct tensor *inputs,
                       struct heads *q, struct heads *k, struct heads *v) {
    for (int i = QUERY; i <= VALUE; i++)
        if (inputs[i].is_given && inputs[i].rank != 3)
            return fail(run, "query, key and value need 3 axes");
    if (inputs[KEY].is_given) {
        if (!split_heads(run, &inputs[QUERY], "query", own->heads, q) ||
            !split_heads(run, &inputs[KEY], "key", own->kv_heads, k) ||
            !split_heads(run, &inputs[VALUE], "value", own->kv_heads, v))
            return false;
    } else {
        /* Each token has its heads of Q, then of K, then of V. */
        if (!split_heads(run, &inputs[QUERY], "query", own->heads + 2 * own->kv_heads, q))
            return false;
        *k = *v = *q;
        q->count = own->heads;
        k->count = v->count = own->kv_heads;
        k->tensor.data = row_of(&q->tensor, 0, own->heads, 0);
        v->tensor.data = row_of(&q->tensor, 0, own->heads + own->kv_heads, 0);
    }
    if (k->batch != q->batch || v->batch != q->batch || k->width != q->width ||
        v->width != q->width)
        return fail(run, "query, key and value differ in batch size or head width");
    if (q->width < 1 || q->width > LOWTRI_MAX_WIDTH)
        return fail(run, "heads are %lld wide, not 1 to %d", (long long)q->width, LOWTRI_MAX_WIDTH);
    if (k->tokens != v->tokens || (k->tokens != q->tokens && k->tokens != 0))
        return fail(run, "key and value need as many tokens as query, or none");
    return true;
}

/* A first prompt counts on from the first of its position_ids, in every sequence. */
static const int64_t *list_positions(struct run *run, const struct tensor *given,
                                     const struct lengths *lengths, const struct heads *q) {
    const int64_t count = q->batch * q->tokens;
    if (given->is_given && given->count < (lengths->is_first_prompt ? 1 : count)) {
        fail(run, "position_ids is not [batch, queries]");
        return NULL;
    }
    if (given->is_given && !lengths->is_first_prompt) return given->data;
    const int64_t first = given->is_given ? min64(*(const int64_t *)given->data, INT32_MAX) : 0;
    int64_t *positions = make_scratch(run, count, sizeof *positions);
    for (int64_t i = 0; positions && i < count; i++)
        positions[i] = first + lengths->starts[i / q->tokens] + i % q->tokens;
    return positions;
}

static bool apply_sinks(struct run *run, const struct tensor *given, lowtri_attention *call) {
    if (given->is_given && given->count != call->heads)
        return fail(run, "head_sink needs one entry for each head");
    float *sinks = make_scratch(run, call->heads, sizeof *sinks);
    if (!sinks) return false;
    memset(sinks, 0, call->heads * sizeof *sinks);
    if (given->is_given)
        copy_rows(run, rows_at(sinks, LOWTRI_F32, sizeof *sinks),
                  rows_at(given->data, given->type, bytes_of(given->type)), call->heads, 1);
    call->sinks = sinks;
    return true;
}

static void spoil_empty_rows(const lowtri_attention *call) {
    for (int64_t row = 0; row < call->batch * call->heads * call->queries; row++) {
        if (call->lse[row] != -INFINITY) continue;
        const int64_t batch = row / call->queries / call->heads;
        char *out =
            row_of(&call->out, batch, row / call->queries % call->heads, row % call->queries);
        memset(out, 0xff, call->value_width * call->out.element_stride); /* NaN in either type */
    }
}

/* The runtime has two kernels. Its tiled one hides a key at the lowest float, and gives zeros for a
 * row of such keys. The other takes that bias as any other, and gives NaN for a row of -inf. */
static bool attend_with_bias(struct run *run, const struct tensor *bias, int64_t total,
                             lowtri_attention *call) {
    if (!view_mask(run, bias, "attention_bias", call, &call->bias)) return false;
    if (bias->type == LOWTRI_F32 && call->causal && call->softcap == 0 && !call->sinks &&
        total > 1) {
        hide_lowest(call);
        return attend_any(run, call);
    }
    call->lse = make_scratch(run, call->batch * call->heads * call->queries, sizeof *call->lse);
    if (!call->lse || !attend_any(run, call)) return false;
    spoil_empty_rows(call);
    return true;
}

static bool run_node(struct run *run, const void *settings) {
    const struct group_query *own = settings;
    struct tensor inputs[INPUT_COUNT];
    struct heads q = {0}, k = {0}, v = {0};
    struct lengths lengths;
    if (!read_inputs(run, inputs, INPUT_COUNT) || !read_heads(run, own, inputs, &q, &k, &v) ||
        !read_lengths(run, &inputs[LAST_COLUMNS], &inputs[TOTAL], &q, &lengths))
        return false;
    struct heads rotated_q = q;
    if (own->rotates) {
        const struct rotary rotary = {&inputs[COS], &inputs[SIN],
                                      list_positions(run, &inputs[POSITIONS], &lengths, &q),
                                      own->is_interleaved};
        if (!rotary.positions || !rotate(run, &rotary, &rotated_q) || !rotate(run, &rotary, &k))
            return false;
    }
    lowtri_attention call;
    if (!update_cache(run, PRESENT_KEY, q.tensor.type, &inputs[PAST_KEY], &lengths, &k) ||
        !update_cache(run, PRESENT_VALUE, q.tensor.type, &inputs[PAST_VALUE], &lengths, &v) ||
        !begin_call(run, &q, &k, &v, true, &call))
        return false;

    call.q = rotated_q.tensor;
    call.keys = lengths.longest;
    call.cache_lens = lengths.totals;
    call.has_scale = own->scale != 0;
    call.scale = own->scale;
    call.softcap = own->softcap;
    call.causal = own->is_causal;
    call.q_offsets = own->is_causal ? lengths.starts : NULL;
    call.has_window_left = own->window > 0;
    call.window_left = (int32_t)max64(own->window - 1, 0);
    if ((inputs[SINKS].is_given || own->has_zero_sink) && !apply_sinks(run, &inputs[SINKS], &call))
        return false;
    return inputs[SCORE_BIAS].is_given
               ? attend_with_bias(run, &inputs[SCORE_BIAS], lengths.capacity, &call)
               : attend_any(run, &call);
}

const struct form group_query_form = {CONTRIB_DOMAIN, "GroupQueryAttention",
                                      sizeof(struct group_query), match, run_node};
