#include "tests/oracle/tensors.h"

lowtri_tensor with_strides(lowtri_tensor tensor, struct shape shape) {
    if (tensor.layout == LOWTRI_STRIDED) return tensor;
    const bool head_major = tensor.layout != LOWTRI_TOKEN_MAJOR;
    const int64_t line_bytes =
        unit_count(tensor.type, shape.width) * stored_unit_bytes(tensor.type);
    tensor.layout = LOWTRI_STRIDED;
    tensor.element_stride = stored_unit_bytes(tensor.type);
    tensor.token_stride = line_bytes * (head_major ? 1 : shape.heads);
    tensor.head_stride = line_bytes * (head_major ? shape.tokens : 1);
    tensor.batch_stride = line_bytes * shape.heads * shape.tokens;
    return tensor;
}

struct line line_at(lowtri_tensor tensor, struct shape shape, int64_t batch, int64_t head,
                    int64_t token) {
    tensor = with_strides(tensor, shape);
    const int64_t offset =
        batch * tensor.batch_stride + head * tensor.head_stride + token * tensor.token_stride;
    return (struct line){(uint8_t *)tensor.data + offset, tensor.element_stride, tensor.type};
}

lowtri_tensor plain_tensor(struct scene *scene, lowtri_type type, struct shape shape) {
    const int64_t units = shape.batch * shape.heads * shape.tokens * unit_count(type, shape.width);
    return (lowtri_tensor){.data = guarded(scene, units * stored_unit_bytes(type)),
                           .type = type,
                           .layout = LOWTRI_HEAD_MAJOR};
}

static lowtri_tensor strided_tensor(struct scene *scene, lowtri_type type, struct shape shape,
                                    enum broadcasting broadcasting) {
    enum { ELEMENT, TOKEN, HEAD, BATCH, AXES };
    const int64_t unit = stored_unit_bytes(type), alignment = is_blocked(type) ? 2 : unit;
    const int64_t extents[] = {unit_count(type, shape.width), shape.tokens, shape.heads,
                               shape.batch};
    const int first_free = is_blocked(type) || !one_in(scene, 3) ? TOKEN : ELEMENT;
    int order[] = {ELEMENT, TOKEN, HEAD, BATCH};
    for (int i = first_free; i < AXES; i++) {
        const int other = (int)choose(scene, i, AXES - 1), axis = order[other];
        order[other] = order[i];
        order[i] = axis;
    }

    int64_t strides[AXES] = {0}, span = unit, origin = 0;
    for (int i = 0; i < AXES; i++) {
        const int axis = order[i];
        const bool is_free = i >= first_free;
        const bool collapses = is_free && broadcasting != NO_AXIS && one_in(scene, 8);
        if (collapses && (axis != ELEMENT || broadcasting == ANY_AXIS)) continue;
        strides[axis] = span + (is_free ? PICK(scene, 0, 0, 1, 3) * alignment : 0);
        const int64_t reach = extents[axis] ? strides[axis] * (extents[axis] - 1) : 0;
        span += reach;
        if (is_free && one_in(scene, 4)) {
            origin += reach;
            strides[axis] = -strides[axis];
        }
    }
    return (lowtri_tensor){NEW(scene, char, span) + origin,
                           type,
                           LOWTRI_STRIDED,
                           strides[BATCH],
                           strides[HEAD],
                           strides[TOKEN],
                           strides[ELEMENT]};
}

lowtri_tensor random_tensor(struct scene *scene, lowtri_type type, struct shape shape,
                            enum broadcasting broadcasting) {
    const int32_t layout =
        (int32_t)PICK(scene, LOWTRI_HEAD_MAJOR, LOWTRI_TOKEN_MAJOR, LOWTRI_STRIDED);
    if (layout == LOWTRI_STRIDED) return strided_tensor(scene, type, shape, broadcasting);
    lowtri_tensor tensor = plain_tensor(scene, type, shape);
    tensor.layout = layout;
    return tensor;
}

void store_normal(struct scene *scene, struct line line, int64_t count, float deviation) {
    float values[LOWTRI_MAX_WIDTH];
    for (int64_t i = 0; i < count; i++) values[i] = random_normal(scene) * deviation;
    store(line, values, count);
}

struct sequence sequence_of(const lowtri_attention *call, int64_t index) {
    const int32_t *packed_q = call->cu_seqlens_q, *packed_k = call->cu_seqlens_k;
    struct sequence sequence = {
        .index = index,
        .queries = packed_q ? packed_q[index + 1] - packed_q[index] : call->queries,
        .keys = packed_k ? packed_k[index + 1] - packed_k[index] : call->keys,
        .query_batch = packed_q ? 0 : index,
        .first_query = packed_q ? packed_q[index] : 0,
        .key_batch = packed_k ? 0 : index,
        .first_key = packed_k ? packed_k[index] : 0,
    };
    sequence.live_queries = call->q_lens ? call->q_lens[index] : sequence.queries;
    sequence.filled_keys = call->cache_lens ? call->cache_lens[index] : sequence.keys;
    return sequence;
}

int64_t kv_heads_of(const lowtri_attention *call) {
    return call->kv_heads ? call->kv_heads : call->heads;
}

int64_t value_width_of(const lowtri_attention *call) {
    return call->value_width ? call->value_width : call->width;
}

int64_t page_stride_of(const lowtri_attention *call) {
    return call->pages.stride ? call->pages.stride : divide_up(call->keys, call->pages.page_size);
}

struct shape query_shape(const lowtri_attention *call, int64_t width) {
    return (struct shape){call->cu_seqlens_q ? 1 : call->batch, call->heads, call->queries, width};
}

struct shape key_shape(const lowtri_attention *call, int64_t width) {
    const lowtri_pages *pages = &call->pages;
    if (pages->table)
        return (struct shape){pages->page_count, kv_heads_of(call), pages->page_size, width};
    return (struct shape){call->cu_seqlens_k ? 1 : call->batch, kv_heads_of(call), call->keys,
                          width};
}

struct shape mask_shape(const lowtri_attention *call) {
    return (struct shape){call->batch, call->heads, call->queries, call->keys};
}

struct shape block_mask_shape(const lowtri_attention *call) {
    return (struct shape){call->batch, call->heads, divide_up(call->queries, call->block_rows),
                          divide_up(call->keys, call->block_keys)};
}

struct line q_line(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                   int64_t query) {
    return line_at(call->q, query_shape(call, call->width), sequence->query_batch, head,
                   sequence->first_query + query);
}

struct line out_line(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                     int64_t query) {
    return line_at(call->out, query_shape(call, value_width_of(call)), sequence->query_batch, head,
                   sequence->first_query + query);
}

static struct line cache_line(const lowtri_attention *call, lowtri_tensor cache, int64_t width,
                              const struct sequence *sequence, int64_t kv_head, int64_t column) {
    const struct shape shape = key_shape(call, width);
    if (!call->pages.table)
        return line_at(cache, shape, sequence->key_batch, kv_head, sequence->first_key + column);
    const int32_t *table = call->pages.table + sequence->index * page_stride_of(call);
    return line_at(cache, shape, table[column / shape.tokens], kv_head, column % shape.tokens);
}

struct line k_line(const lowtri_attention *call, const struct sequence *sequence, int64_t kv_head,
                   int64_t column) {
    return cache_line(call, call->k, call->width, sequence, kv_head, column);
}

struct line v_line(const lowtri_attention *call, const struct sequence *sequence, int64_t kv_head,
                   int64_t column) {
    return cache_line(call, call->v, value_width_of(call), sequence, kv_head, column);
}

int64_t first_row(const lowtri_attention *call, int64_t sequence) {
    return call->heads *
           (call->cu_seqlens_q ? call->cu_seqlens_q[sequence] : sequence * call->queries);
}

int64_t row_count(const lowtri_attention *call) {
    return first_row(call, call->batch);
}
