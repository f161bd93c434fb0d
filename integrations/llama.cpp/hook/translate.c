/* ggml has no causal flag, and cache cells may be empty, stale or another sequence's, so all
 * structure comes from the mask. */
#include "translate.h"

#include <stdio.h>

/* The last two are hints, which hide no key. */
enum parameter { SCALE, MAX_BIAS, SOFTCAP, ACCUMULATOR, MAX_VISIBLE_KEYS, KNOWN_PARAMETERS };
enum { KNOWN_SOURCES = LOWTRI_GGML_HAS_KV_ROWS ? KV_ROWS + 1 : KV_ROWS, NO_TYPE = -1 };

static int32_t type_of(const struct ggml_tensor *tensor) {
    switch (tensor->type) {
    case GGML_TYPE_F32: return LOWTRI_F32;
    case GGML_TYPE_F16: return LOWTRI_F16;
    case GGML_TYPE_BF16: return LOWTRI_BF16;
    case GGML_TYPE_Q8_0: return LOWTRI_Q8_0;
    case GGML_TYPE_Q4_0: return LOWTRI_Q4_0;
    case GGML_TYPE_Q4_1: return LOWTRI_Q4_1;
    case GGML_TYPE_Q5_0: return LOWTRI_Q5_0;
    case GGML_TYPE_Q5_1: return LOWTRI_Q5_1;
    case GGML_TYPE_IQ4_NL: return LOWTRI_IQ4_NL;
#if LOWTRI_GGML_HAS_FP8
    case GGML_TYPE_F8_E4M3: return LOWTRI_FP8;
#endif
    default: return NO_TYPE;
    }
}

static float parameter(const struct ggml_tensor *node, enum parameter index) {
    float value;
    memcpy(&value, &node->op_params[index], sizeof value);
    return value;
}

static bool refuse(lowtri_error *reason, const char *unknown, const char *cure) {
    (void)snprintf(reason->message, sizeof reason->message, "lowtri does not read %s; %s", unknown,
                   cure);
    return false;
}

bool lowtri_ggml_understands(const struct ggml_host *host, const struct ggml_tensor *node,
                             lowtri_error *reason) {
    for (int i = KNOWN_SOURCES; i < GGML_MAX_SRC; i++)
        if (node->src[i])
            return refuse(reason, "an operand that this ggml has added", "update lowtri");
    for (size_t i = KNOWN_PARAMETERS; i < GGML_MAX_OP_PARAMS / sizeof(int32_t); i++)
        if (node->op_params[i])
            return refuse(reason, "a parameter that this ggml has added", "update lowtri");
    for (enum source source = QUERY; source <= MASK; source++) {
        const struct ggml_tensor *tensor = node->src[source];
        if (tensor && type_of(tensor) == NO_TYPE)
            return refuse(reason, host->type_name(tensor->type), "use a type such as f16 or q8_0");
    }
    return true;
}

/* From one head and stream on. */
static lowtri_tensor view(const struct ggml_tensor *tensor, int64_t head, int64_t stream) {
    return (lowtri_tensor){
        .data =
            (const char *)tensor->data + head * tensor->nb[HEADS] + stream * tensor->nb[STREAMS],
        .type = type_of(tensor),
        .layout = LOWTRI_STRIDED,
        .batch_stride = tensor->ne[STREAMS] == 1 ? 0 : (int64_t)tensor->nb[STREAMS],
        .head_stride = tensor->ne[HEADS] == 1 ? 0 : (int64_t)tensor->nb[HEADS],
        .token_stride = (int64_t)tensor->nb[TOKENS],
        .element_stride = (int64_t)tensor->nb[ELEMENTS],
    };
}

static lowtri_tensor cache_view(const struct ggml_tensor *node, enum source source,
                                struct piece piece) {
    const int64_t streams = sharers(node, source, STREAMS);
    lowtri_tensor cache = view(node->src[source], piece.first_head / sharers(node, source, HEADS),
                               piece.first_stream / streams);
    if (streams > 1) cache.batch_stride = 0;
    return cache;
}

static lowtri_tensor mask_view(const struct ggml_tensor *mask, struct piece piece) {
    return view(mask, piece.first_head % mask->ne[HEADS], piece.first_stream % mask->ne[STREAMS]);
}

/* The result has its heads inside its tokens. */
static lowtri_tensor output_view(const struct ggml_tensor *node, struct piece piece) {
    lowtri_tensor out = view(node, 0, piece.first_stream);
    out.head_stride = (int64_t)node->nb[TOKENS];
    out.token_stride = (int64_t)node->nb[HEADS];
    out.data = (const char *)out.data + piece.first_head * out.head_stride;
    return out;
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
static void follow_rows(const struct ggml_tensor *node, struct piece piece, lowtri_attention *call,
                        int32_t *tables) {
    const int64_t streams = piece.streams, listed = node->src[KV_ROWS]->ne[0];
    const int32_t *rows = (const int32_t *)node->src[KV_ROWS]->data + piece.first_stream * listed;
    int32_t *lengths = tables, *pages = tables + streams;

    bool runs = true;
    for (int64_t stream = 0; stream < streams; stream++) {
        const int32_t *list = rows + stream * listed;
        int32_t length = (int32_t)listed;
        while (length > 0 && list[length - 1] < 0) length--;
        lengths[stream] = length;
        runs = runs && list[0] >= 0 && consecutive(list, length);
    }
    call->cache_lens = lengths;
    call->keys = listed;
    if (runs && streams == 1) {
        call->k.data = (const char *)call->k.data + rows[0] * call->k.token_stride;
        call->v.data = (const char *)call->v.data + rows[0] * call->v.token_stride;
        return;
    }

    const int64_t page_size = runs ? listed : 1;
    if (runs) {
        for (int64_t stream = 0; stream < streams; stream++) pages[stream] = rows[stream * listed];
    } else {
        for (int64_t i = 0; i < streams * listed; i++) pages[i] = rows[i] < 0 ? 0 : rows[i];
    }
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

lowtri_attention lowtri_ggml_translate(const struct ggml_tensor *node, struct piece piece,
                                       void *tables) {
    const struct ggml_tensor *q = node->src[QUERY], *k = node->src[KEY], *v = node->src[VALUE];
    const int64_t group = sharers(node, KEY, HEADS);
    lowtri_attention call = {
        .size = sizeof call,
        .batch = piece.streams,
        .heads = piece.heads,
        .kv_heads = (piece.heads + group - 1) / group,
        .queries = q->ne[TOKENS],
        .keys = k->ne[TOKENS],
        .width = k->ne[ELEMENTS],
        .value_width = v->ne[ELEMENTS],
        .q = view(q, piece.first_head, piece.first_stream),
        .k = cache_view(node, KEY, piece),
        .v = cache_view(node, VALUE, piece),
        .out = output_view(node, piece),
        .has_scale = 1,
        .scale = parameter(node, SCALE),
        .softcap = parameter(node, SOFTCAP),
    };
    if (node->op_params[MAX_VISIBLE_KEYS] > 0)
        call.most_visible_keys = node->op_params[MAX_VISIBLE_KEYS];
    if (node->src[MASK]) call.bias = mask_view(node->src[MASK], piece);
    if (node->src[SINKS]) call.sinks = (const float *)node->src[SINKS]->data + piece.first_head;

    float *slopes = tables;
    if (node->src[MASK] && parameter(node, MAX_BIAS) > 0) {
        fill_slopes(slopes, q->ne[HEADS], parameter(node, MAX_BIAS));
        call.bias_scale = slopes + piece.first_head;
    }
    if (node->src[KV_ROWS]) follow_rows(node, piece, &call, (int32_t *)(slopes + q->ne[HEADS]));
    return call;
}
