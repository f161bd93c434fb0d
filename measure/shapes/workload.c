#include "measure/shapes/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/api/steered.h"
#include "dispatch/error.h"
#include "dispatch/os/memory.h"
#include "dispatch/os/tool_system.h"
#include "measure/shapes/random.h"

enum { ALIGNMENT = 64, TOKENS_PER_FILL = 256 };

/* Doubles, so that an absurd shape is measured and refused instead of overflowing. */
struct sizes {
    double q, out, mask, indices, k, cache, cache_count;
};

static double tensor_bytes(int64_t batch, lowtri_type type, int64_t heads, int64_t tokens,
                           int64_t width) {
    const double bytes =
        (double)batch * (double)heads * (double)tokens * (double)bytes_in(type, width);
    return ceil(bytes / ALIGNMENT) * ALIGNMENT;
}

static struct sizes sizes_of(const struct shape *s, int sharers) {
    struct sizes sizes = {
        .q = tensor_bytes(s->batch, s->query_type, s->heads, s->queries, s->width),
        .out = tensor_bytes(s->batch, s->query_type, s->heads, s->queries, s->value_width),
        .k = tensor_bytes(s->batch, s->key_type, s->kv_heads, s->keys, s->width),
        .cache_count = 1,
    };
    if (s->has_dense_mask) sizes.mask = tensor_bytes(1, s->mask_type, 1, s->queries, s->keys);
    if (s->has_bias) sizes.mask = tensor_bytes(1, s->query_type, s->heads, s->queries, s->keys);
    sizes.indices =
        (double)s->batch * (double)s->queries * (double)picks_in_a_row(s) * sizeof(int32_t);
    sizes.cache = sizes.k;
    if (!s->value_in_key)
        sizes.cache +=
            tensor_bytes(s->batch, value_type_of(s), s->kv_heads, s->keys, s->value_width);
    if (is_generation_step(s->queries)) {
        /* A window or a pick reads little of each cache, so it takes more of them, up to a point.
         */
        const double rotation = (double)ROTATION_BYTES / sharers;
        sizes.cache_count =
            ceil(fmin(rotation / lowtri_shape_cache_bytes(s), 4 * rotation / sizes.cache));
    }
    return sizes;
}

static double total_of(struct sizes sizes) {
    return sizes.q + sizes.out + sizes.mask + sizes.indices + sizes.cache * sizes.cache_count;
}

double lowtri_workload_bytes(const struct shape *shape) {
    return total_of(sizes_of(shape, 1));
}

lowtri_status lowtri_workload_validate(const struct shape *shape, lowtri_error *error) {
    TRY(lowtri_shape_validate(shape, error));
    const double needed = lowtri_workload_bytes(shape), available = lowtri_available_bytes();
    if (needed <= available) return LOWTRI_OK;
    return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY,
                       "%lld queries by %lld keys at batch %lld need %.1f GiB of memory, and "
                       "%.1f GiB is available",
                       (long long)shape->queries, (long long)shape->keys, (long long)shape->batch,
                       needed / 0x1p30, available / 0x1p30);
}

/* The sum of four uniform numbers is close enough to normal, and far quicker to draw. Its
 * variance is a third of their range squared, hence the root of 3. */
static float random_normal(uint64_t *state) {
    const uint64_t bits = next_random(state);
    const uint64_t sum =
        (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((float)sum - 2 * 0xffff) * (1.7320508f / 0x10000);
}

/* Draws `rows` rows, and has the library round or quantise them. */
static lowtri_status fill(const lowtri_context *context, lowtri_tensor tensor, int64_t rows,
                          int64_t width, uint64_t *state, lowtri_error *error) {
    float *drawn = malloc(TOKENS_PER_FILL * (size_t)width * sizeof *drawn);
    if (!drawn) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for test data");
    lowtri_status status = LOWTRI_OK;
    for (int64_t row = 0; row < rows && status == LOWTRI_OK; row += TOKENS_PER_FILL) {
        const int32_t count =
            rows - row < TOKENS_PER_FILL ? (int32_t)(rows - row) : TOKENS_PER_FILL;
        for (int64_t i = 0; i < count * width; i++) drawn[i] = random_normal(state);
        const lowtri_append append = {
            .size = sizeof append,
            .batch = 1,
            .kv_heads = 1,
            .tokens = count,
            .keys = count,
            .width = width,
            .k.data = drawn,
            .k_cache.data = (const char *)tensor.data + row * bytes_in(tensor.type, width),
            .k_cache.type = tensor.type,
            .cache_lens = &count,
        };
        status = lowtri_cache_append(context, &append, error);
    }
    free(drawn);
    return status;
}

static lowtri_status fill_inputs(const lowtri_context *context, const struct workload *workload,
                                 lowtri_error *error) {
    uint64_t seed = 1;
    const lowtri_attention *call = &workload->call;
    const int64_t key_rows = call->batch * call->kv_heads * call->keys;
    TRY(fill(context, call->q, call->batch * call->heads * call->queries, call->width, &seed,
             error));
    TRY(fill(context, call->k, key_rows, call->width, &seed, error));
    if (!workload->shape.value_in_key)
        TRY(fill(context, call->v, key_rows, call->value_width, &seed, error));
    if (workload->shape.has_bias)
        TRY(fill(context, call->bias, call->heads * call->queries, call->keys, &seed, error));
    for (int64_t copy = 1; copy < workload->cache_count; copy++)
        memcpy(workload->caches + copy * workload->cache_bytes, workload->caches,
               (size_t)workload->cache_bytes);
    return LOWTRI_OK;
}

/* Puts the mask in place of the causal rule. */
static void spell_out_mask(struct workload *workload, char *entries) {
    static const uint32_t minus_infinity[TYPE_COUNT] = {
        [LOWTRI_F32] = 0xff800000, [LOWTRI_F16] = 0xfc00, [LOWTRI_BF16] = 0xff80};
    const struct shape *shape = &workload->shape;
    const lowtri_type type = shape->mask_type;
    const int64_t step = unit_bytes(type), row_bytes = step * shape->keys;
    memset(entries, type == LOWTRI_BOOL, (size_t)(shape->queries * row_bytes));
    for (int64_t query = 0; shape->causal && query < shape->queries; query++) {
        const int64_t first_hidden = query + 1 + shape->keys - shape->queries;
        for (int64_t key = first_hidden > 0 ? first_hidden : 0; key < shape->keys; key++)
            memcpy(entries + query * row_bytes + key * step, &minus_infinity[type], (size_t)step);
    }
    lowtri_attention *call = &workload->call;
    call->causal = false;
    *(type == LOWTRI_BOOL ? &call->visible : &call->bias) =
        (lowtri_tensor){entries, type, LOWTRI_STRIDED, 0, 0, row_bytes, step};
}

lowtri_status lowtri_workload_create(const lowtri_context *context, const struct shape *shape,
                                     int sharers, struct workload *workload, lowtri_error *error) {
    *workload = (struct workload){0};
    TRY(lowtri_workload_validate(shape, error));
    const struct sizes sizes = sizes_of(shape, sharers);
    const double bytes = total_of(sizes);
    char *memory = lowtri_allocate_aligned(ALIGNMENT, (size_t)bytes);
    if (!memory)
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "cannot allocate %.1f GiB of test data",
                           bytes / 0x1p30);
    *workload = (struct workload){
        .shape = *shape,
        .call = lowtri_shape_call(shape),
        .caches = memory,
        .cache_count = (int64_t)sizes.cache_count,
        .cache_bytes = (int64_t)sizes.cache,
    };
    char *after_caches = memory + workload->cache_count * workload->cache_bytes;
    workload->call.k.data = memory;
    workload->call.v.data = shape->value_in_key ? memory : memory + (size_t)sizes.k;
    workload->call.q.data = after_caches;
    workload->call.out.data = after_caches + (size_t)sizes.q;
    char *rules = after_caches + (size_t)(sizes.q + sizes.out);
    if (shape->has_dense_mask) spell_out_mask(workload, rules);
    const int64_t step = unit_bytes(shape->query_type), row_bytes = step * shape->keys;
    if (shape->has_bias)
        workload->call.bias = (lowtri_tensor){rules, shape->query_type,          LOWTRI_STRIDED,
                                              0,     shape->queries * row_bytes, row_bytes,
                                              step};
    if (shape->top_k)
        workload->call.key_indices = lowtri_pick_keys(shape, (void *)(rules + (size_t)sizes.mask));
    const lowtri_status status = fill_inputs(context, workload, error);
    if (status != LOWTRI_OK) lowtri_workload_destroy(workload);
    return status;
}

void lowtri_workload_destroy(struct workload *workload) {
    lowtri_free_aligned(workload->caches);
    *workload = (struct workload){0};
}

void lowtri_workload_rotate(struct workload *workload, lowtri_attention *call) {
    const ptrdiff_t value_offset = (const char *)call->v.data - (const char *)call->k.data;
    const char *cache = workload->caches + workload->next_cache * workload->cache_bytes;
    call->k.data = cache;
    call->v.data = cache + value_offset;
    workload->next_cache = (workload->next_cache + 1) % workload->cache_count;
}

lowtri_status lowtri_workload_run(struct workload *workload, lowtri_context *context,
                                  const struct tiling *tiling, lowtri_error *error) {
    lowtri_workload_rotate(workload, &workload->call);
    return lowtri_attend_steered(context, &workload->call, &(struct steering){.tiling = tiling},
                                 error);
}
