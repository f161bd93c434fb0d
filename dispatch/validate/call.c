#include "dispatch/validate/call.h"

#include <math.h>

#include "kernels/contract/kernel_set.h"

static int64_t entry_or(const int32_t *values, int64_t index, int64_t otherwise) {
    return values ? values[index] : otherwise;
}

/* Where a sequence starts in an array of `tokens` entries a sequence, or in a packed one. */
static int64_t start_in(const int32_t *cu_seqlens, int64_t index, int64_t tokens) {
    return entry_or(cu_seqlens, index, index * tokens);
}

struct sequence lowtri_sequence_at(const lowtri_attention *args, int64_t index) {
    const int64_t query_start = start_in(args->cu_seqlens_q, index, args->queries);
    const int64_t key_start = start_in(args->cu_seqlens_k, index, args->keys);
    const int64_t queries = start_in(args->cu_seqlens_q, index + 1, args->queries) - query_start;
    const int64_t keys = start_in(args->cu_seqlens_k, index + 1, args->keys) - key_start;
    const int64_t live_queries = entry_or(args->q_lens, index, queries);
    const int64_t filled = entry_or(args->cache_lens, index, keys);
    const int64_t begin = entry_or(args->key_starts, index, 0);
    const int64_t end = min64(filled, entry_or(args->key_ends, index, keys));
    const int64_t aligned = args->cache_lens ? filled - live_queries : keys - queries;
    const int64_t lse_start = args->cu_seqlens_q ? query_start : query_start * args->heads;
    return (struct sequence){
        .index = index,
        .first_query = entry_or(args->cu_seqlens_q, index, 0),
        .first_key = entry_or(args->cu_seqlens_k, index, 0),
        .queries = queries,
        .live_queries = live_queries,
        .keys = keys,
        .live_keys = {begin, max64(begin, end)},
        .key_origin = begin,
        .q_offset = entry_or(args->q_offsets, index, args->has_q_offset ? args->q_offset : aligned),
        .prefix = entry_or(args->prefix_lens, index, 0),
        .q_positions = args->q_positions ? args->q_positions + query_start : NULL,
        .key_positions = args->key_positions ? args->key_positions + key_start : NULL,
        .page_table = args->pages.table ? args->pages.table + index * args->pages.stride : NULL,
        .q_segments = args->q_segments ? args->q_segments + query_start : NULL,
        .key_segments = args->key_segments ? args->key_segments + key_start : NULL,
        .lse = args->lse ? args->lse + lse_start : NULL,
    };
}

struct position_rules lowtri_position_rules(const lowtri_attention *args) {
    return (struct position_rules){
        .causal = args->causal != 0,
        .window_left = args->has_window_left ? args->window_left : FAR_AWAY,
        .window_right = args->has_window_right ? args->window_right : FAR_AWAY,
        .global_keys = args->global_keys,
        .chunk = args->chunk,
    };
}

static float round_to_type(const struct kernel_set *kernels, float value, lowtri_type type) {
    const lowtri_tensor scalar = {.type = type, .element_stride = unit_bytes(type)};
    alignas(CACHE_LINE) float floats[MAX_LANES] = {value};
    char stored[sizeof value];
    kernels->narrow_row(stored, &scalar, floats, 1);
    kernels->widen_row(floats, &scalar, stored, 1);
    return floats[0];
}

/* A plan gives the bits their memory. Their size cannot overflow, as there are as many pairs. */
static struct index_mask view_indices(const struct call *call) {
    const lowtri_attention *args = &call->args;
    const lowtri_indices *indices = &args->key_indices;
    if (!indices->data) return (struct index_mask){0};
    const int64_t words =
        divide_up(divide_up(call->most_keys, indices->block_keys), MASK_WORD_KEYS);
    const int64_t row = words * (int64_t)sizeof(uint64_t), plane = args->queries * row;
    return (struct index_mask){
        .bits = {.batch_stride = args->cu_seqlens_q ? 0 : indices->heads * plane,
                 .head_stride = indices->heads > 1 ? plane : 0,
                 .token_stride = row},
        .block_keys = indices->block_keys,
        .head_group = args->heads / indices->heads,
    };
}

static void view_masks(struct call *call, const struct kernel_set *kernels) {
    const lowtri_attention *args = &call->args;
    struct mask_view *mask = &call->mask;
    mask->rules = lowtri_position_rules(args);
    mask->blocks = args->block_mask;
    mask->block_rows = args->block_rows;
    mask->block_keys = args->block_keys;
    mask->indices = view_indices(call);
    mask->is_biased = false;
    mask->dense_count = 0;
    if (args->visible.data)
        mask->dense[mask->dense_count++] = (struct dense_mask){.entries = args->visible};
    if (args->blocked.data)
        mask->dense[mask->dense_count++] =
            (struct dense_mask){.entries = args->blocked, .true_hides = true};
    if (!args->bias.data) return;
    const float limit = args->has_mask_below
                            ? round_to_type(kernels, args->mask_below, args->bias.type)
                            : -INFINITY;
    mask->dense[mask->dense_count++] =
        (struct dense_mask){.entries = args->bias, .hidden_at_most = limit};
}

void lowtri_make_views(struct call *call, const struct kernel_set *kernels) {
    const lowtri_attention *args = &call->args;
    call->query = (struct query_view){{args->q, args->width}, args->heads / args->kv_heads};
    call->cache = (struct cache_view){
        .k = {args->k, args->width},
        .v = {args->v, args->value_width},
        .kv_heads = args->kv_heads,
        .page_size = args->pages.page_size,
        .k_descale = args->k_descale,
        .v_descale = args->v_descale,
    };
    call->score = (struct score_view){
        .scale = args->scale,
        .softcap = args->softcap,
        .precision = args->precision,
        .bias = args->bias,
        .bias_scale = args->bias_scale,
        .alibi_slopes = args->alibi_slopes,
        .sinks = args->sinks,
        .dropout = {args->dropout_seed, (int32_t)(args->dropout * (1 << DROPOUT_BITS)),
                    args->dropout < 1 ? 1 / (1 - args->dropout) : 0},
    };
    call->output = (struct output_view){{args->out, args->value_width}, args->queries};
    view_masks(call, kernels);
}
