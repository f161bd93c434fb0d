/* The standard Attention operator, opsets 23 to 25. */
#include <math.h>

#include "nodes/forms.h"
#include "nodes/heads.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS, INPUT_COUNT };
/* Where the runtime has no kernel, it runs the operator's definition. That crops a long mask, and
 * takes the lowest number as any other, where the kernel gives zeros for a row of nothing else. */
enum { FIRST_WITH_SHORT_MASKS = 24, FIRST_WITHOUT_KERNEL = 25 };

struct standard {
    int64_t heads, kv_heads, window_left, window_right;
    int opset;
    bool is_causal;
    float scale, softcap; /* zero: the default */
};

static bool is_float(value_ref value) {
    const int32_t type = lowtri_type_of(element_type(value));
    return type != NO_TYPE && type != LOWTRI_BOOL;
}

static bool match(struct claim *claim, node_ref node, void *settings) {
    static const char *const attributes[] = {"is_causal",
                                             "kv_num_heads",
                                             "left_window_size",
                                             "q_num_heads",
                                             "qk_matmul_output_mode",
                                             "right_window_size",
                                             "scale",
                                             "softcap",
                                             "softmax_precision",
                                             NULL};
    static const char *const none[] = {NULL};
    if (!claim_operator(claim, node, &(struct served){25, INPUT_COUNT, attributes, none}))
        return false;
    struct standard *own = settings;
    *own = (struct standard){
        .heads = int_attribute(node, "q_num_heads", 0),
        .kv_heads = int_attribute(node, "kv_num_heads", 0),
        .window_left = int_attribute(node, "left_window_size", -1),
        .window_right = int_attribute(node, "right_window_size", -1),
        .is_causal = int_attribute(node, "is_causal", 0),
        .opset = operator_version(node),
        .scale = float_attribute(node, "scale", 0),
        .softcap = float_attribute(node, "softcap", 0),
    };

    value_ref q = input_of(node, QUERY), v = input_of(node, VALUE), mask = input_of(node, MASK);
    if (!is_float(q) || !is_float(v))
        return decline(claim, "it is not in float32, float16 or bfloat16");
    if (mask && lowtri_type_of(element_type(mask)) == NO_TYPE)
        return decline(claim, "its mask is not boolean, float32, float16 or bfloat16");
    if (!input_of(node, PAST_KEY) != !input_of(node, PAST_VALUE))
        return decline(claim, "it has only one of past_key and past_value");
    if (input_of(node, PAST_KEY) && input_of(node, KEY_COUNTS))
        return decline(claim, "it has both a past and nonpad_kv_seqlen");

    const int64_t f32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    const int64_t precision = int_attribute(node, "softmax_precision", f32);
    const bool has_scale = has_attribute(node, "scale");
    return require_attribute(claim, node, "softmax_precision",
                             precision == f32 || precision == element_type(q)) &&
           require_attribute(claim, node, "is_causal",
                             int_attribute(node, "is_causal", 0) == own->is_causal) &&
           require_attribute(claim, node, "scale",
                             !has_scale || (own->scale > 0 && isfinite(own->scale))) &&
           require_softcap(claim, node, own->softcap) &&
           require_attribute(claim, node, "left_window_size", own->window_left >= -1) &&
           require_attribute(claim, node, "right_window_size", own->window_right >= -1) &&
           require_narrow_heads(claim, q, own->heads) &&
           require_narrow_heads(claim, v, own->kv_heads);
}

static bool apply_mask(struct run *run, const struct standard *own, const struct tensor *mask,
                       lowtri_attention *call) {
    /* A short mask hides the keys past its end, even one of one key, which once broadcast. */
    const int64_t length = mask->rank > 0 ? mask->shape[mask->rank - 1] : call->keys;
    if (length > max64(call->keys, 1) && own->opset < FIRST_WITHOUT_KERNEL)
        return fail(run, "attn_mask has %lld keys, but K has %lld", (long long)length,
                    (long long)call->keys);
    if (own->opset >= FIRST_WITH_SHORT_MASKS) call->keys = min64(length, call->keys);
    if (mask->type == LOWTRI_BOOL) return view_mask(run, mask, "attn_mask", call, &call->visible);
    if (!view_mask(run, mask, "attn_mask", call, &call->bias)) return false;
    if (own->opset < FIRST_WITHOUT_KERNEL) hide_lowest(call);
    return true;
}

/* The last query lines up with the last of its sequence's keys. */
static bool apply_key_counts(struct run *run, const struct tensor *counts, int64_t all_keys,
                             bool is_aligned, lowtri_attention *call) {
    if (counts->count != call->batch)
        return fail(run, "nonpad_kv_seqlen needs one entry for each sequence");
    int32_t *lengths = make_scratch(run, 2 * call->batch, sizeof *lengths);
    if (!lengths) return false;
    int32_t *offsets = lengths + call->batch;
    for (int64_t i = 0; i < call->batch; i++) {
        const int64_t count = ((const int64_t *)counts->data)[i];
        if (count < 0 || count > all_keys)
            return fail(run, "nonpad_kv_seqlen holds %lld, but K has %lld keys", (long long)count,
                        (long long)all_keys);
        lengths[i] = (int32_t)min64(count, call->keys);
        offsets[i] = (int32_t)(count - call->queries);
    }
    call->cache_lens = lengths;
    call->q_offsets = is_aligned ? offsets : NULL;
    return true;
}

static bool run_node(struct run *run, const void *settings) {
    const struct standard *own = settings;
    struct tensor inputs[INPUT_COUNT];
    struct heads q, k, v;
    if (!read_inputs(run, inputs, INPUT_COUNT) ||
        !split_heads(run, &inputs[QUERY], "Q", own->heads, &q) ||
        !split_heads(run, &inputs[KEY], "K", own->kv_heads, &k) ||
        !split_heads(run, &inputs[VALUE], "V", own->kv_heads, &v))
        return false;
    const int64_t fresh_keys = k.tokens;
    if (v.tokens != fresh_keys) return fail(run, "K and V have different lengths");
    lowtri_attention call;
    if (!join_past(run, PRESENT_KEY, &inputs[PAST_KEY], &k) ||
        !join_past(run, PRESENT_VALUE, &inputs[PAST_VALUE], &v) ||
        !begin_call(run, &q, &k, &v, inputs[QUERY].rank == 3, &call) ||
        (inputs[MASK].is_given && !apply_mask(run, own, &inputs[MASK], &call)))
        return false;

    call.has_scale = own->scale != 0;
    call.scale = own->scale;
    call.softcap = own->softcap;
    call.causal = own->is_causal;
    call.has_window_left = own->window_left >= 0;
    call.window_left = (int32_t)min64(max64(own->window_left, 0), INT32_MAX);
    call.has_window_right = own->window_right >= 0;
    call.window_right = (int32_t)min64(max64(own->window_right, 0), INT32_MAX);
    const bool is_aligned = call.causal || call.has_window_left || call.has_window_right;
    if (inputs[KEY_COUNTS].is_given) {
        if (!apply_key_counts(run, &inputs[KEY_COUNTS], k.tokens, is_aligned, &call)) return false;
    } else if (is_aligned) {
        call.has_q_offset = 1;
        call.q_offset = (int32_t)(k.tokens - fresh_keys);
    }
    return attend_any(run, &call);
}

const struct form standard_form = {"", "Attention", sizeof(struct standard), match, run_node};
