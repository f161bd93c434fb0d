/* lowtri_cache_append. */
#include <inttypes.h>
#include <stdalign.h>

#include "dispatch/api/context.h"
#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/lengths.h"
#include "kernels/contract/arena.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/formats.h"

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

static void append_side(const struct kernel_set *kernels, const lowtri_append *args,
                        const struct side *side, int64_t sequence) {
    const struct range columns = new_columns(args, sequence);
    const int64_t first_token = args->cu_seqlens ? args->cu_seqlens[sequence] : 0;
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
    for (int64_t column = columns.begin; column < columns.end; column++) {
        const int64_t token = first_token + column - columns.begin;
        for (int64_t head = 0; head < args->kv_heads; head++) {
            kernels->widen_row(floats, side->tokens,
                               row_address(side->tokens, sequence, head, token), side->width);
            if (side->descale) {
                const float descale = side->descale[sequence * args->kv_heads + head];
                for (int64_t i = 0; i < side->width; i++) floats[i] /= descale;
            }
            if (args->saturated)
                *args->saturated += count_saturated(side->cache->type, floats, side->width);
            kernels->narrow_row(cache_row(args, side->cache, sequence, head, column), side->cache,
                                floats, side->width);
        }
    }
}

lowtri_status lowtri_cache_append(const lowtri_context *context, const lowtri_append *call,
                                  lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!context) return REFUSE(error, "context is NULL");
    lowtri_append args;
    TRY(lowtri_read_descriptor(&args, sizeof args, call, "call", error));
    if (!args.value_width) args.value_width = args.width;
    const struct side sides[] = {
        {"k", "k_cache", "k_descale", &args.k, &args.k_cache, args.k_descale, args.width},
        {"v", "v_cache", "v_descale", &args.v, &args.v_cache, args.v_descale, args.value_width},
    };
    const int side_count = args.v.data || args.v_cache.data ? 2 : 1;
    TRY(check_append(&args, sides, side_count, error));
    if (args.saturated) *args.saturated = 0;
    for (int64_t sequence = 0; sequence < args.batch; sequence++) {
        for (int i = 0; i < side_count; i++)
            append_side(lowtri_context_kernels(context), &args, &sides[i], sequence);
    }
    return LOWTRI_OK;
}
