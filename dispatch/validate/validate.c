#include "dispatch/validate/validate.h"

#include <inttypes.h>
#include <math.h>

#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/indices.h"
#include "dispatch/validate/lengths.h"
#include "kernels/contract/reach.h"

/* Keeps every count of pairs, tiles or tasks within 64 bits. */
#define MAX_PAIRS 0x1p62

static lowtri_status check_sizes(lowtri_attention *args, lowtri_error *error) {
    if (!args->kv_heads) args->kv_heads = args->heads;
    if (!args->value_width) args->value_width = args->width;
    TRY(lowtri_check_count("batch", args->batch, 0, INT32_MAX, error));
    TRY(lowtri_check_count("heads", args->heads, 1, INT32_MAX, error));
    TRY(lowtri_check_count("kv_heads", args->kv_heads, 1, INT32_MAX, error));
    TRY(lowtri_check_count("queries", args->queries, 0, LOWTRI_MAX_TOKENS, error));
    TRY(lowtri_check_count("keys", args->keys, 0, LOWTRI_MAX_TOKENS, error));
    TRY(lowtri_check_count("width", args->width, 1, LOWTRI_MAX_WIDTH, error));
    TRY(lowtri_check_count("value_width", args->value_width, 1, LOWTRI_MAX_WIDTH, error));
    TRY(lowtri_check_count("threads", args->threads, 0, LOWTRI_MAX_THREADS, error));
    TRY(lowtri_check_count("precision", args->precision, 0, LOWTRI_PRECISION_HALF, error));
    if (args->heads % args->kv_heads != 0)
        return REFUSE(error, "heads is %" PRId64 ", which is not a multiple of kv_heads, %" PRId64,
                      args->heads, args->kv_heads);
    return LOWTRI_OK;
}

static lowtri_status check_pair_count(const lowtri_attention *args, lowtri_error *error) {
    /* A packed axis already counts the whole batch, but a dense mask's does not. */
    const bool has_masks = args->visible.data || args->blocked.data || args->bias.data;
    const int64_t batch = args->cu_seqlens_q && !has_masks ? 1 : args->batch;
    const double rows = (double)batch * (double)args->heads * (double)args->queries;
    if (rows * (double)max64(args->keys, 1) <= MAX_PAIRS) return LOWTRI_OK;
    return REFUSE(error,
                  "batch * heads * queries * keys overflows: %" PRId64 " * %" PRId64 " * %" PRId64
                  " * %" PRId64,
                  args->batch, args->heads, args->queries, args->keys);
}

/* Fields that make no sense without another, or beside one. */
static lowtri_status check_combinations(const lowtri_attention *args, lowtri_error *error) {
    const bool has_window = args->has_window_left || args->has_window_right;
    const struct {
        bool holds;
        const char *message;
    } faults[] = {
        {args->scale != 0 && !args->has_scale, "scale is set without has_scale"},
        {args->q_offset && !args->has_q_offset, "q_offset is set without has_q_offset"},
        {args->window_left && !args->has_window_left, "window_left is set without has_window_left"},
        {args->window_right && !args->has_window_right,
         "window_right is set without has_window_right"},
        {args->mask_below != 0 && !args->has_mask_below,
         "mask_below is set without has_mask_below"},
        {args->prefix_lens && !args->causal, "prefix_lens is set without causal"},
        {args->global_keys && !has_window, "global_keys is set without a window"},
        {args->has_mask_below && !args->bias.data, "mask_below is set without bias"},
        {args->bias_scale && !args->bias.data, "bias_scale is set without bias"},
        {(args->block_rows || args->block_keys) && !args->block_mask.data,
         "block_rows or block_keys is set without block_mask"},
        {args->q_positions && !args->key_positions, "q_positions is set without key_positions"},
        {args->key_positions && !args->q_positions, "key_positions is set without q_positions"},
        {args->q_segments && !args->key_segments, "q_segments is set without key_segments"},
        {args->key_segments && !args->q_segments, "key_segments is set without q_segments"},
        {args->has_q_offset && args->q_offsets, "q_offset and q_offsets are both set"},
        {args->cu_seqlens_k && args->pages.table, "cu_seqlens_k and pages are both set"},
    };
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        if (faults[i].holds) return REFUSE(error, "%s", faults[i].message);
    }
    return LOWTRI_OK;
}

static lowtri_status check_rules(lowtri_attention *args, lowtri_error *error) {
    TRY(lowtri_check_count("window_left", args->window_left, 0, INT32_MAX, error));
    TRY(lowtri_check_count("window_right", args->window_right, 0, INT32_MAX, error));
    TRY(lowtri_check_count("global_keys", args->global_keys, 0, INT32_MAX, error));
    TRY(lowtri_check_count("chunk", args->chunk, 0, INT32_MAX, error));
    TRY(lowtri_check_count("most_visible_keys", args->most_visible_keys, 0, INT32_MAX, error));
    if (!args->has_scale) args->scale = (float)(1 / sqrt((double)args->width));
    if (!isfinite(args->scale))
        return REFUSE(error, "scale is %g; it must be finite", (double)args->scale);
    /* Beyond this range, score / softcap would overflow or be flushed to zero. */
    if (args->softcap != 0 && !(args->softcap >= 1e-20F && args->softcap <= 1e20F))
        return REFUSE(error, "softcap is %g; it must be zero, or from 1e-20 to 1e20",
                      (double)args->softcap);
    if (!(args->dropout >= 0 && args->dropout <= 1))
        return REFUSE(error, "dropout is %g; it must be from 0 to 1", (double)args->dropout);
    if (args->dropout != 0 && !args->dropout_seed && !args->has_dropout_seed)
        return REFUSE(error, "dropout is set without dropout_seed: give each step a new seed, and "
                             "set has_dropout_seed if it may be zero");
    if (isnan(args->mask_below)) return REFUSE(error, "mask_below is NaN");
    return LOWTRI_OK;
}

static lowtri_status check_differentiable(const lowtri_attention *args, lowtri_error *error) {
    if (args->pages.table) return REFUSE(error, "pages is set, but a paged cache has no gradient");
    if (args->batch && args->queries && !args->lse)
        return REFUSE(error, "lse is NULL, but the backward pass needs that of the forward pass");
    return LOWTRI_OK;
}

static lowtri_status add_tensors(struct operands *operands, lowtri_attention *args,
                                 enum purpose purpose, lowtri_error *error) {
    struct extents rows = lowtri_query_extents(args), cache = lowtri_key_extents(args);
    const int cache_types = purpose == TO_DIFFERENTIATE ? FLOAT_TYPES : CACHE_TYPES;
    const enum access results = purpose == TO_DIFFERENTIATE ? READ : WRITTEN;
    TRY(lowtri_add_array(operands, "q_segments", args->q_segments, rows.batch, rows.tokens, READ,
                         error));
    TRY(lowtri_add_array(operands, "key_segments", args->key_segments, cache.batch, cache.tokens,
                         READ, error));
    TRY(lowtri_add_array(operands, "q_positions", args->q_positions, rows.batch, rows.tokens, READ,
                         error));
    TRY(lowtri_add_array(operands, "key_positions", args->key_positions, cache.batch, cache.tokens,
                         READ, error));
    TRY(lowtri_add_pages(operands, &args->pages, &cache, error));

    /* An empty tensor has its type checked and nothing else. */
    if (purpose == TO_COUNT && !(args->bias.data && args->q.data && args->k.data)) {
        rows.batch = cache.batch = 0;
        args->q.data = NULL;
    }
    TRY(lowtri_add_rows(operands, "q", &args->q, rows, args->cu_seqlens_q, FLOAT_TYPES, READ,
                        error));
    TRY(lowtri_add_rows(operands, "k", &args->k, cache, args->cu_seqlens_k, cache_types, READ,
                        error));
    if (purpose == TO_WEIGH || purpose == TO_COUNT) {
        rows.batch = cache.batch = 0;
        args->lse = NULL;
    }
    rows.width = cache.width = args->value_width;
    TRY(lowtri_add_rows(operands, "v", &args->v, cache, args->cu_seqlens_k, cache_types, READ,
                        error));
    TRY(lowtri_add_rows(operands, "out", &args->out, rows, args->cu_seqlens_q, FLOAT_TYPES, results,
                        error));
    return lowtri_add_array(operands, "lse", args->lse, rows.batch * rows.heads, rows.tokens,
                            results, error);
}

static lowtri_status add_arrays(struct operands *operands, const lowtri_attention *args,
                                lowtri_error *error) {
    const int64_t batch = args->batch, heads = args->heads;
    const struct {
        const char *name;
        const void *data;
        int64_t count;
        bool holds_floats;
    } arrays[] = {
        {"alibi_slopes", args->alibi_slopes, heads, true},
        {"sinks", args->sinks, heads, true},
        {"bias_scale", args->bias_scale, heads, true},
        {"k_descale", args->k_descale, batch * args->kv_heads, true},
        {"v_descale", args->v_descale, batch * args->kv_heads, true},
        {"q_offsets", args->q_offsets, batch, false},
        {"cache_lens", args->cache_lens, batch, false},
        {"key_starts", args->key_starts, batch, false},
        {"key_ends", args->key_ends, batch, false},
        {"q_lens", args->q_lens, batch, false},
        {"prefix_lens", args->prefix_lens, batch, false},
        {"cu_seqlens_q", args->cu_seqlens_q, batch + 1, false},
        {"cu_seqlens_k", args->cu_seqlens_k, batch + 1, false},
    };
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
        if (!arrays[i].data) continue;
        TRY(lowtri_add_array(operands, arrays[i].name, arrays[i].data, arrays[i].count, 1, READ,
                             error));
        if (arrays[i].holds_floats)
            TRY(lowtri_check_finite(arrays[i].name, arrays[i].data, arrays[i].count,
                                    strcmp(arrays[i].name, "sinks") == 0, error));
    }
    return LOWTRI_OK;
}

/* The order of summing follows the columns, and must follow from the positions alone. */
static lowtri_status check_consecutive(const struct sequence *sequence, lowtri_error *error) {
    const int32_t *positions = sequence->key_positions;
    for (int64_t key = sequence->live_keys.begin + 1; key < sequence->live_keys.end; key++) {
        if (positions[key] == (int64_t)positions[key - 1] + 1) continue;
        return REFUSE(
            error,
            "key_positions goes from %d to %d at column %" PRId64 " of sequence %" PRId64
            ", but reproducible needs it to count up by one; a page table can put a cache "
            "in order",
            positions[key - 1], positions[key], key, sequence->index);
    }
    return LOWTRI_OK;
}

/* Also finds the extents of the masks, which cover the longest sequence. */
static lowtri_status check_sequences(const lowtri_attention *args, struct extents *masks,
                                     lowtri_error *error) {
    TRY(lowtri_check_cumulative("cu_seqlens_q", args->cu_seqlens_q, args->batch, args->queries,
                                error));
    TRY(lowtri_check_cumulative("cu_seqlens_k", args->cu_seqlens_k, args->batch, args->keys,
                                error));
    const bool needs_order = args->reproducible && args->key_positions;
    const bool sequences_differ = needs_order || args->cu_seqlens_q || args->cu_seqlens_k ||
                                  args->cache_lens || args->key_starts || args->key_ends ||
                                  args->q_lens || args->prefix_lens ||
                                  (args->pages.table && args->keys);
    const struct position_rules rules = lowtri_position_rules(args);
    *masks = (struct extents){args->batch, args->heads, args->cu_seqlens_q ? 0 : args->queries,
                              args->cu_seqlens_k ? 0 : args->keys};
    for (int64_t i = 0; i < (sequences_differ ? args->batch : min64(args->batch, 1)); i++) {
        const struct sequence sequence = lowtri_sequence_at(args, i);
        TRY(lowtri_check_entry("cache_lens", args->cache_lens, i, 0, sequence.keys, error));
        TRY(lowtri_check_entry("key_starts", args->key_starts, i, 0, sequence.keys, error));
        TRY(lowtri_check_entry("key_ends", args->key_ends, i, 0, sequence.keys, error));
        TRY(lowtri_check_entry("q_lens", args->q_lens, i, 0, sequence.queries, error));
        TRY(lowtri_check_entry("prefix_lens", args->prefix_lens, i, 0, INT32_MAX, error));
        if (needs_order) TRY(check_consecutive(&sequence, error));
        const struct range queries = {0, sequence.live_queries};
        if (args->pages.table)
            TRY(lowtri_check_page_numbers(&args->pages, i,
                                          keys_within_reach(&rules, &sequence, queries), error));
        masks->tokens = max64(masks->tokens, sequence.queries);
        masks->width = max64(masks->width, sequence.keys);
    }
    return LOWTRI_OK;
}

static lowtri_status add_mask(struct operands *operands, const lowtri_attention *args,
                              const char *name, lowtri_tensor *mask, struct extents extents,
                              int types, lowtri_error *error) {
    if (!mask->data) return LOWTRI_OK;
    if ((args->cu_seqlens_q || args->cu_seqlens_k) && mask->layout != LOWTRI_STRIDED)
        return REFUSE(error, "%s.layout must be LOWTRI_STRIDED in a packed batch", name);
    return lowtri_add_tensor(operands, name, mask, extents, types, READ, error);
}

static lowtri_status add_masks(struct operands *operands, lowtri_attention *args,
                               struct extents extents, lowtri_error *error) {
    TRY(add_mask(operands, args, "visible", &args->visible, extents, BOOL_TYPE, error));
    TRY(add_mask(operands, args, "blocked", &args->blocked, extents, BOOL_TYPE, error));
    TRY(add_mask(operands, args, "bias", &args->bias, extents, FLOAT_TYPES, error));
    if (!args->block_mask.data) return LOWTRI_OK;
    TRY(lowtri_check_count("block_rows", args->block_rows, 1, INT32_MAX, error));
    TRY(lowtri_check_count("block_keys", args->block_keys, 1, INT32_MAX, error));
    extents.tokens = divide_up(extents.tokens, args->block_rows);
    extents.width = divide_up(extents.width, args->block_keys);
    return add_mask(operands, args, "block_mask", &args->block_mask, extents, BOOL_TYPE, error);
}

static bool is_broadcast(const lowtri_tensor *tensor) {
    return tensor->layout == LOWTRI_STRIDED && !tensor->batch_stride;
}

/* It is asked of the caller's own tensors, since counting has no data and may have no V. */
static bool has_one_cache(const lowtri_attention *args) {
    return !args->cu_seqlens_k && !args->pages.table && is_broadcast(&args->k) &&
           ((!args->v.data && !args->v.layout) || is_broadcast(&args->v));
}

lowtri_status lowtri_validate(const struct kernel_set *kernels, lowtri_precision precision,
                              const lowtri_attention *descriptor, enum purpose purpose,
                              struct call *call, struct operands *operands, lowtri_error *error) {
    lowtri_attention *args = &call->args;
    TRY(lowtri_read_descriptor(args, sizeof *args, descriptor, "call", error));
    if (!args->precision) args->precision = precision;
    call->has_one_cache = has_one_cache(args);
    TRY(check_sizes(args, error));
    TRY(check_combinations(args, error));
    TRY(check_rules(args, error));
    if (purpose == TO_DIFFERENTIATE) TRY(check_differentiable(args, error));

    struct extents mask_extents;
    operands->count = 0;
    TRY(add_tensors(operands, args, purpose, error));
    TRY(check_pair_count(args, error));
    TRY(add_arrays(operands, args, error));
    TRY(check_sequences(args, &mask_extents, error));
    TRY(add_masks(operands, args, mask_extents, error));
    TRY(lowtri_add_indices(operands, args, error));
    TRY(lowtri_check_overlaps(operands, error));

    call->most_queries = mask_extents.tokens;
    call->most_keys = mask_extents.width;
    lowtri_make_views(call, kernels);
    return LOWTRI_OK;
}
