/* lowtri_cache_append, on the context's threads or the host's. */
#include <inttypes.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "dispatch/api/context.h"
#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/lengths.h"
#include "kernels/contract/arena.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/formats.h"

enum {
    LEAST_SHARE_ELEMENTS = 1 << 15, /* which take about as long as waking a thread does */
    RUN_TOKENS = 16, /* of one head at a time, which reads long runs in either layout */
};

/* K or V. */
struct side {
    const char *name, *cache_name, *descale_name;
    lowtri_tensor *tokens, *cache;
    const float *descale;
    int64_t width;
};

static int64_t token_count(const lowtri_append *args, int64_t sequence) {
    return args->cu_seqlens ? args->cu_seqlens[sequence + 1] - args->cu_seqlens[sequence]
                            : args->tokens;
}

static struct range new_columns(const lowtri_append *args, int64_t sequence) {
    const int64_t count =
        args->token_lens ? args->token_lens[sequence] : token_count(args, sequence);
    return (struct range){args->cache_lens[sequence] - count, args->cache_lens[sequence]};
}

static lowtri_status check_sizes(const lowtri_append *args, lowtri_error *error) {
    TRY(lowtri_check_count("batch", args->batch, 0, INT32_MAX, error));
    TRY(lowtri_check_count("kv_heads", args->kv_heads, 1, INT32_MAX, error));
    TRY(lowtri_check_count("tokens", args->tokens, 0, LOWTRI_MAX_TOKENS, error));
    TRY(lowtri_check_count("keys", args->keys, 0, LOWTRI_MAX_TOKENS, error));
    TRY(lowtri_check_count("width", args->width, 1, LOWTRI_MAX_WIDTH, error));
    TRY(lowtri_check_count("value_width", args->value_width, 1, LOWTRI_MAX_WIDTH, error));
    if (args->batch && !args->cache_lens) return REFUSE(error, "cache_lens is NULL");
    return LOWTRI_OK;
}

static lowtri_status add_side(struct operands *operands, const lowtri_append *args,
                              const struct side *side, struct extents cache, lowtri_error *error) {
    const struct extents tokens = {args->cu_seqlens ? 1 : args->batch, args->kv_heads, args->tokens,
                                   side->width};
    cache.width = side->width;
    TRY(lowtri_add_rows(operands, side->name, side->tokens, tokens, args->cu_seqlens, FLOAT_TYPES,
                        READ, error));
    TRY(lowtri_add_rows(operands, side->cache_name, side->cache, cache, false, CACHE_TYPES, WRITTEN,
                        error));
    const int64_t count = args->batch * args->kv_heads;
    TRY(lowtri_add_array(operands, side->descale_name, side->descale, count, 1, READ, error));
    TRY(lowtri_check_finite(side->descale_name, side->descale, count, false, error));
    for (int64_t i = 0; side->descale && i < count; i++) {
        if (side->descale[i] == 0)
            return REFUSE(error, "%s[%" PRId64 "] is zero", side->descale_name, i);
    }
    return LOWTRI_OK;
}

static lowtri_status check_append(lowtri_append *args, const struct side *sides, int side_count,
                                  lowtri_error *error) {
    TRY(check_sizes(args, error));
    struct operands operands;
    operands.count = 0;
    struct extents cache = {args->batch, args->kv_heads, args->keys, 0};
    TRY(lowtri_add_pages(&operands, &args->pages, &cache, error));
    for (int i = 0; i < side_count; i++) TRY(add_side(&operands, args, &sides[i], cache, error));
    TRY(lowtri_add_array(&operands, "cache_lens", args->cache_lens, args->batch, 1, READ, error));
    TRY(lowtri_add_array(&operands, "token_lens", args->token_lens, args->batch, 1, READ, error));
    TRY(lowtri_add_array(&operands, "cu_seqlens", args->cu_seqlens, args->batch + 1, 1, READ,
                         error));
    TRY(lowtri_add_array(&operands, "saturated", args->saturated, 1,
                         sizeof *args->saturated / sizeof(float), WRITTEN, error));
    TRY(lowtri_check_overlaps(&operands, error));

    TRY(lowtri_check_cumulative("cu_seqlens", args->cu_seqlens, args->batch, args->tokens, error));
    for (int64_t i = 0; i < args->batch; i++) {
        TRY(lowtri_check_entry("token_lens", args->token_lens, i, 0, token_count(args, i), error));
        const struct range columns = new_columns(args, i);
        TRY(lowtri_check_entry("cache_lens", args->cache_lens, i, length(columns), args->keys,
                               error));
        TRY(lowtri_check_page_numbers(&args->pages, i, columns, error));
    }
    return LOWTRI_OK;
}

static char *cache_row(const lowtri_append *args, const lowtri_tensor *cache, int64_t sequence,
                       int64_t head, int64_t column) {
    const lowtri_pages *pages = &args->pages;
    if (!pages->table) return row_address(cache, sequence, head, column);
    return row_address(cache, pages->table[sequence * pages->stride + column / pages->page_size],
                       head, column % pages->page_size);
}

/* Sizes up to these round to the largest finite value. */
static const float fp8_reach = 464, f16_reach = 65520;

static int count_outside(const float *floats, int64_t count, float low, float high) {
    int outside = 0;
    for (int64_t i = 0; i < count; i++) outside += (floats[i] < low) | (floats[i] > high);
    return outside;
}

static int count_beyond(const float *floats, int64_t count, float reach) {
    return count_outside(floats, count, -reach, reach);
}

/* For blocks that count up from an f16 minimum, in steps of an f16 scale. */
static int count_beyond_steps(const float *floats, int64_t width, float steps) {
    if (!count_beyond(floats, width, f16_reach)) return 0;
    int outside = 0;
    for (const float *block = floats; block < floats + width; block += QUANT_BLOCK) {
        float minimum = f16_reach;
        for (int i = 0; i < QUANT_BLOCK; i++) minimum = block[i] < minimum ? block[i] : minimum;
        if (minimum < -f16_reach) minimum = -f16_reach;
        outside += count_outside(block, QUANT_BLOCK, minimum, minimum + steps * f16_reach);
    }
    return outside;
}

static int count_saturated(lowtri_type type, const float *floats, int64_t width) {
    switch (type) {
    case LOWTRI_FP8: return count_beyond(floats, width, fp8_reach);
    case LOWTRI_Q8_0:
    case LOWTRI_IQ4_NL: return count_beyond(floats, width, 127 * f16_reach);
    case LOWTRI_Q5_0: return count_beyond(floats, width, 16 * f16_reach);
    case LOWTRI_Q4_0: return count_beyond(floats, width, 8 * f16_reach);
    case LOWTRI_Q5_1: return count_beyond_steps(floats, width, 31);
    case LOWTRI_Q4_1: return count_beyond_steps(floats, width, 15);
    default: return 0;
    }
}

/* Returns how many values saturated, if the caller wants to know. */
static int64_t append_side(const struct kernel_set *kernels, const lowtri_append *args,
                           const struct side *side, int64_t sequence, struct range tokens) {
    const int64_t first_column = new_columns(args, sequence).begin;
    const int64_t first_token = args->cu_seqlens ? args->cu_seqlens[sequence] : 0;
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
    int64_t saturated = 0;
    for (int64_t head = 0; head < args->kv_heads; head++) {
        for (int64_t token = tokens.begin; token < tokens.end; token++) {
            kernels->widen_row(floats, side->tokens,
                               row_address(side->tokens, sequence, head, first_token + token),
                               side->width);
            if (side->descale) {
                const float descale = side->descale[sequence * args->kv_heads + head];
                for (int64_t i = 0; i < side->width; i++) floats[i] /= descale;
            }
            if (args->saturated)
                saturated += count_saturated(side->cache->type, floats, side->width);
            kernels->narrow_row(cache_row(args, side->cache, sequence, head, first_column + token),
                                side->cache, floats, side->width);
        }
    }
    return saturated;
}

/* Each share has as many of the batch's new tokens. */
struct appending {
    const struct kernel_set *kernels;
    lowtri_append args;
    struct side sides[2];
    int side_count;
    int64_t tokens, share_count;
    _Atomic int64_t saturated;
};

static void append_share(void *work, int64_t share) {
    IN_OUR_FLOAT_MODE;
    struct appending *all = work;
    const int64_t each = divide_up(all->tokens, all->share_count);
    struct range own = {share * each, (share + 1) * each};
    int64_t saturated = 0;
    for (int64_t sequence = 0; sequence < all->args.batch && own.end > 0; sequence++) {
        const int64_t count = length(new_columns(&all->args, sequence));
        for (int64_t first = max64(own.begin, 0); first < min64(own.end, count);
             first += RUN_TOKENS) {
            const struct range run = {first, min64(first + RUN_TOKENS, min64(own.end, count))};
            for (int i = 0; i < all->side_count; i++)
                saturated += append_side(all->kernels, &all->args, &all->sides[i], sequence, run);
        }
        own = (struct range){own.begin - count, own.end - count};
    }
    if (saturated) atomic_fetch_add_explicit(&all->saturated, saturated, memory_order_relaxed);
}

static void append_on_pool(void *work, int64_t share, UNUSED int worker) {
    append_share(work, share);
}

static lowtri_status accept(const lowtri_append *call, struct appending *all, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    lowtri_append *args = &all->args;
    TRY(lowtri_read_descriptor(args, sizeof *args, call, "call", error));
    if (!args->value_width) args->value_width = args->width;
    all->sides[0] = (struct side){
        "k", "k_cache", "k_descale", &args->k, &args->k_cache, args->k_descale, args->width};
    all->sides[1] = (struct side){
        "v", "v_cache", "v_descale", &args->v, &args->v_cache, args->v_descale, args->value_width};
    all->side_count = args->v.data || args->v_cache.data ? 2 : 1;
    TRY(check_append(args, all->sides, all->side_count, error));
    for (int64_t i = 0; i < args->batch; i++) all->tokens += length(new_columns(args, i));
    return LOWTRI_OK;
}

/* A host that attends on its own threads must not get a pool for appending. */
static int64_t own_threads(const lowtri_context *context) {
    return lowtri_pool_has_threads(lowtri_context_pool(context)) ? lowtri_context_threads(context)
                                                                 : 1;
}

static lowtri_status append(const lowtri_context *context, const lowtri_append *call,
                            const lowtri_runner *runner, lowtri_error *error) {
    if (!context) return REFUSE(error, "context is NULL");
    struct appending all = {.kernels = lowtri_context_kernels(context)};
    TRY(accept(call, &all, error));
    const int64_t token_elements = all.args.kv_heads * all.args.width * all.side_count;
    all.share_count = clamp64(all.tokens / divide_up(LEAST_SHARE_ELEMENTS, token_elements), 1,
                              runner ? runner->threads : own_threads(context));
    if (all.share_count == 1)
        append_share(&all, 0);
    else if (runner)
        runner->parallel_for(runner->host, all.share_count, append_share, &all);
    else
        lowtri_pool_run(lowtri_context_pool(context), (int)all.share_count, PLACEMENT_SPREAD,
                        &(struct task_list){append_on_pool, &all, all.share_count, 1});
    if (all.args.saturated) *all.args.saturated = all.saturated;
    return LOWTRI_OK;
}

lowtri_status lowtri_cache_append(const lowtri_context *context, const lowtri_append *call,
                                  lowtri_error *error) {
    return append(context, call, NULL, error);
}

lowtri_status lowtri_cache_append_on(const lowtri_context *context, const lowtri_append *call,
                                     const lowtri_runner *runner, lowtri_error *error) {
    lowtri_runner host;
    TRY(lowtri_read_runner(&host, runner, error));
    return append(context, call, &host, error);
}
