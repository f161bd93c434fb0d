#include "nodes/heads.h"

#include <float.h>
#include <string.h>

static struct heads lay_out(struct heads heads, const void *data, int32_t type, bool by_token) {
    const int64_t element = bytes_of(type), row = heads.width * element;
    heads.tensor = (lowtri_tensor){
        .data = data,
        .type = type,
        .layout = LOWTRI_STRIDED,
        .batch_stride = heads.count * heads.tokens * row,
        .head_stride = by_token ? row : heads.tokens * row,
        .token_stride = by_token ? heads.count * row : row,
        .element_stride = element,
    };
    return heads;
}

struct heads head_major(struct heads heads, const void *data, int32_t type) {
    return lay_out(heads, data, type, false);
}

struct heads token_major(struct heads heads, const void *data, int32_t type) {
    return lay_out(heads, data, type, true);
}

bool split_heads(struct run *run, const struct tensor *input, const char *name, int64_t count,
                 struct heads *heads) {
    const int64_t *shape = input->shape;
    if (input->rank == 4) {
        *heads = (struct heads){{0}, shape[0], shape[1], shape[2], shape[3]};
    } else if (input->rank != 3) {
        return fail(run, "%s has %d axes, not 3 or 4", name, input->rank);
    } else if (count <= 0 || shape[2] % count) {
        return fail(run, "the %lld columns of %s do not split into %lld heads", (long long)shape[2],
                    name, (long long)count);
    } else {
        *heads = (struct heads){{0}, shape[0], count, shape[1], shape[2] / count};
    }
    *heads = lay_out(*heads, input->data, input->type, input->rank == 3);
    return true;
}

/* ---- Caches ---- */

bool read_past(struct run *run, const struct tensor *input, const struct heads *fresh,
               struct heads *past) {
    *past = *fresh;
    past->tokens = 0;
    if (!input->is_given) return true;
    if (input->rank != 4 || input->shape[0] != fresh->batch || input->shape[1] != fresh->count ||
        input->shape[3] != fresh->width)
        return fail(run, "a past key or value is not [%lld, %lld, tokens, %lld]",
                    (long long)fresh->batch, (long long)fresh->count, (long long)fresh->width);
    return split_heads(run, input, "the past", 0, past);
}

bool make_present(struct run *run, int result, const struct heads *heads, int64_t tokens,
                  struct heads *present) {
    const int64_t shape[] = {heads->batch, heads->count, tokens, heads->width};
    void *data = make_result(run, result, heads->tensor.type, 4, shape);
    if (!data) return false;
    *present = *heads;
    present->tokens = tokens;
    *present = head_major(*present, data, heads->tensor.type);
    return true;
}

struct join {
    struct heads past, fresh, present;
};

static void join_heads(void *work, int64_t begin, int64_t end) {
    const struct join *join = work;
    const int64_t row_bytes = join->present.tensor.token_stride;
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / join->present.count, head = i % join->present.count;
        char *to = row_of(&join->present.tensor, batch, head, 0);
        memmove(to, row_of(&join->past.tensor, batch, head, 0), join->past.tokens * row_bytes);
        to += join->past.tokens * row_bytes;
        for (int64_t token = 0; token < join->fresh.tokens; token++, to += row_bytes)
            memmove(to, row_of(&join->fresh.tensor, batch, head, token), row_bytes);
    }
}

bool join_past(struct run *run, int result, const struct tensor *past_input, struct heads *heads) {
    struct join join = {.fresh = *heads};
    if (!read_past(run, past_input, heads, &join.past)) return false;
    if (join.past.tokens == 0 && !is_result_read(run, result)) return true;
    if (!make_present(run, result, heads, join.past.tokens + heads->tokens, &join.present))
        return false;
    *heads = join.present;
    run_ranges(run, heads->batch * heads->count, heads->tokens * heads->width, join_heads, &join);
    return true;
}

/* ---- The call ---- */

bool begin_call(struct run *run, const struct heads *q, const struct heads *k,
                const struct heads *v, bool joins_heads, lowtri_attention *call) {
    if (k->batch != q->batch || v->batch != q->batch)
        return fail(run, "Q, K and V have different batch sizes");
    if (k->count != v->count || k->count == 0 || q->count % k->count)
        return fail(run, "Q, K and V have %lld, %lld and %lld heads, which do not form groups",
                    (long long)q->count, (long long)k->count, (long long)v->count);
    if (k->width != q->width) return fail(run, "the heads of Q and K have different widths");
    if (k->tokens != v->tokens) return fail(run, "K and V have different lengths");
    if (max64(q->tokens, k->tokens) > LOWTRI_MAX_TOKENS)
        return fail(run, "there are too many tokens");

    struct heads out = *q;
    out.width = v->width;
    const int64_t joined[] = {out.batch, out.tokens, out.count * out.width};
    const int64_t split[] = {out.batch, out.count, out.tokens, out.width};
    void *data =
        make_result(run, OUTPUT, q->tensor.type, 4 - joins_heads, joins_heads ? joined : split);
    *call = (lowtri_attention){
        .batch = q->batch,
        .heads = q->count,
        .kv_heads = k->count,
        .queries = q->tokens,
        .keys = k->tokens,
        .width = q->width,
        .value_width = v->width,
        .q = q->tensor,
        .k = k->tensor,
        .v = v->tensor,
        .out = lay_out(out, data, q->tensor.type, joins_heads).tensor,
    };
    return data != NULL;
}

bool view_mask(struct run *run, const struct tensor *input, const char *name,
               const lowtri_attention *call, lowtri_tensor *mask) {
    const int64_t length = input->rank > 0 ? input->shape[input->rank - 1] : 1;
    if (input->rank > 4 || (length != 1 && length < call->keys))
        return fail(run, "%s needs at most 4 axes, and %lld keys or one", name,
                    (long long)call->keys);
    const int64_t wanted[] = {call->queries, call->heads, call->batch};
    int64_t strides[3] = {0}, stride = bytes_of(input->type) * length;
    for (int i = 0; i < 3 && i + 1 < input->rank; i++) {
        const int64_t extent = input->shape[input->rank - 2 - i];
        if (extent != 1 && extent != wanted[i])
            return fail(run, "%s does not broadcast to [%lld, %lld, %lld, keys]", name,
                        (long long)call->batch, (long long)call->heads, (long long)call->queries);
        strides[i] = extent == 1 ? 0 : stride;
        stride *= extent;
    }
    *mask = (lowtri_tensor){
        .data = input->data,
        .type = input->type,
        .layout = LOWTRI_STRIDED,
        .batch_stride = strides[2],
        .head_stride = strides[1],
        .token_stride = strides[0],
        .element_stride = length == 1 ? 0 : bytes_of(input->type),
    };
    return true;
}

void hide_lowest(lowtri_attention *call) {
    const float lowest[] = {
        [LOWTRI_F32] = -FLT_MAX, [LOWTRI_F16] = -65504, [LOWTRI_BF16] = -0x1.fep127f};
    call->has_mask_below = 1;
    call->mask_below = lowest[call->bias.type];
}

bool attend_any(struct run *run, const lowtri_attention *call) {
    const int64_t outputs = call->batch * call->heads * call->queries * call->value_width;
    if (outputs > 0 && call->keys > 0) return attend(run, call);
    memset((void *)call->out.data, 0, outputs * call->out.element_stride);
    return true;
}
