/* ggml lists a tensor's axes fastest first. It has no causal flag, and cache cells may be empty,
 * stale or another sequence's, so all structure comes from the mask. */
#include "translate.h"

enum source { QUERY, KEY, VALUE, MASK, SINKS, KV_ROWS };
enum axis { ELEMENTS, TOKENS, HEADS, STREAMS };
/* The last two are hints, which change no result. */
enum parameter { SCALE, MAX_BIAS, SOFTCAP, ACCUMULATOR, MAX_VISIBLE_KEYS, KNOWN_PARAMETERS };
enum { KNOWN_SOURCES = LOWTRI_GGML_HAS_KV_ROWS ? KV_ROWS + 1 : KV_ROWS, NO_TYPE = -1 };

static int32_t type_of(const struct ggml_tensor *tensor) {
    switch (tensor->type) {
    case GGML_TYPE_F32: return LOWTRI_F32;
    case GGML_TYPE_F16: return LOWTRI_F16;
    case GGML_TYPE_BF16: return LOWTRI_BF16;
    case GGML_TYPE_Q8_0: return LOWTRI_Q8_0;
    case GGML_TYPE_Q4_0: return LOWTRI_Q4_0;
    default: return NO_TYPE;
    }
}

static float parameter(const struct ggml_tensor *node, enum parameter index) {
    float value;
    memcpy(&value, &node->op_params[index], sizeof value);
    return value;
}

static bool whole_or_broadcast(const struct ggml_tensor *mask, const struct ggml_tensor *q,
                               enum axis axis) {
    return mask->ne[axis] == 1 || mask->ne[axis] == q->ne[axis];
}

const char *lowtri_ggml_obstacle(const struct ggml_tensor *node) {
    for (int i = KNOWN_SOURCES; i < GGML_MAX_SRC; i++)
        if (node->src[i]) return "the node has an operand that is newer than lowtri";
    for (size_t i = KNOWN_PARAMETERS; i < GGML_MAX_OP_PARAMS / sizeof(int32_t); i++)
        if (node->op_params[i]) return "the node has a parameter that is newer than lowtri";

    const struct ggml_tensor *q = node->src[QUERY], *k = node->src[KEY], *v = node->src[VALUE];
    const struct ggml_tensor *mask = node->src[MASK];
    if (type_of(q) == NO_TYPE || type_of(k) == NO_TYPE || type_of(v) == NO_TYPE)
        return "the cache is not f32, f16, bf16, q8_0 or q4_0";
    if (k->ne[HEADS] != v->ne[HEADS]) return "K and V have different numbers of heads";
    if (!whole_or_broadcast(k, q, STREAMS) || !whole_or_broadcast(v, q, STREAMS))
        return "the cache is shared among some streams only";
    if (mask && !(whole_or_broadcast(mask, q, HEADS) && whole_or_broadcast(mask, q, STREAMS)))
        return "the mask repeats over heads or streams";
    return NULL;
}

static int64_t stride(const struct ggml_tensor *tensor, enum axis axis) {
    return tensor->ne[axis] == 1 ? 0 : (int64_t)tensor->nb[axis];
}

static lowtri_tensor view(const struct ggml_tensor *tensor) {
    return (lowtri_tensor){
        .data = tensor->data,
        .type = type_of(tensor),
        .layout = LOWTRI_STRIDED,
        .batch_stride = stride(tensor, STREAMS),
        .head_stride = stride(tensor, HEADS),
        .token_stride = (int64_t)tensor->nb[TOKENS],
        .element_stride = (int64_t)tensor->nb[ELEMENTS],
    };
}

/* ALiBi's slopes: a geometric series over the largest power of two of heads, and for the other
 * heads the terms that fall between. ggml's mask holds the negated distances that they multiply. */
static void fill_slopes(float *slopes, int64_t heads, float max_bias) {
    int64_t regular = 1;
    while (regular * 2 <= heads) regular *= 2;
    for (int64_t head = 0; head < heads; head++) {
        float step = head < regular ? (float)(head + 1) : (float)(head - regular) + 0.5f;
        slopes[head] = exp2f(-max_bias * step / (float)regular);
    }
}

static bool consecutive(const int32_t *rows, int32_t count) {
    uint32_t differences = 0;
    for (int32_t i = 0; i < count; i++) differences |= ((uint32_t)rows[i] - i) ^ (uint32_t)rows[0];
    return differences == 0;
}

/* Each stream lists the cache rows that it attends to, with negative entries as masked padding.
 * That is a page table if page p is taken to start at row p. When every list is one run of rows, as
 * it is until sequences interleave, a stream needs only one long page. */
static void follow_rows(const struct ggml_tensor *node, lowtri_attention *call, int32_t *tables) {
    const int32_t *rows = node->src[KV_ROWS]->data;
    const int64_t listed = node->src[KV_ROWS]->ne[0];
    int32_t *lengths = tables, *pages = tables + call->batch;

    bool runs = true;
    for (int64_t stream = 0; stream < call->batch; stream++) {
        const int32_t *list = rows + stream * listed;
        int32_t length = (int32_t)listed;
        while (length > 0 && list[length - 1] < 0) length--;
        lengths[stream] = length;
        runs = runs && list[0] >= 0 && consecutive(list, length);
    }
    call->cache_lens = lengths;
    call->keys = listed;
    if (runs && call->batch == 1) {
        call->k.data = (const char *)call->k.data + rows[0] * call->k.token_stride;
        call->v.data = (const char *)call->v.data + rows[0] * call->v.token_stride;
        return;
    }

    const int64_t page_size = runs ? listed : 1;
    for (int64_t page = 0; page < call->batch * listed / page_size; page++)
        pages[page] = rows[page * page_size] < 0 ? 0 : rows[page * page_size];
    call->k.batch_stride = call->k.token_stride;
    call->v.batch_stride = call->v.token_stride;
    call->pages = (lowtri_pages){
        .table = pages, .page_size = page_size, .page_count = node->src[KEY]->ne[TOKENS]};
}

size_t lowtri_ggml_table_bytes(const struct ggml_tensor *node) {
    const struct ggml_tensor *q = node->src[QUERY], *rows = node->src[KV_ROWS];
    int64_t entries = rows ? q->ne[STREAMS] * (1 + rows->ne[0]) : 0;
    return (size_t)q->ne[HEADS] * sizeof(float) + (size_t)entries * sizeof(int32_t);
}

lowtri_attention lowtri_ggml_translate(const struct ggml_tensor *node, void *tables) {
    const struct ggml_tensor *q = node->src[QUERY], *k = node->src[KEY], *v = node->src[VALUE];
    lowtri_attention call = {
        .size = sizeof call,
        .batch = q->ne[STREAMS],
        .heads = q->ne[HEADS],
        .kv_heads = k->ne[HEADS],
        .queries = q->ne[TOKENS],
        .keys = k->ne[TOKENS],
        .width = k->ne[ELEMENTS],
        .value_width = v->ne[ELEMENTS],
        .q = view(q),
        .k = view(k),
        .v = view(v),
        .out = {.data = node->data, .type = type_of(node), .layout = LOWTRI_TOKEN_MAJOR},
        .has_scale = 1,
        .scale = parameter(node, SCALE),
        .softcap = parameter(node, SOFTCAP),
    };
    if (node->src[MASK]) call.bias = view(node->src[MASK]);
    if (node->src[SINKS]) call.sinks = node->src[SINKS]->data;

    float *slopes = tables;
    if (node->src[MASK] && parameter(node, MAX_BIAS) > 0) {
        fill_slopes(slopes, call.heads, parameter(node, MAX_BIAS));
        call.bias_scale = slopes;
    }
    if (node->src[KV_ROWS]) follow_rows(node, &call, (int32_t *)(slopes + call.heads));
    return call;
}
