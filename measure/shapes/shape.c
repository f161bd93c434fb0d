#include "measure/shapes/shape.h"

#include <inttypes.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/plan/chooser.h"
#include "dispatch/validate/tensor.h"
#include "measure/shapes/random.h"

#define ROW(name_, batch_, heads_, kv_heads_, width_, value_width_, queries_, keys_, ...)         \
    {                                                                                             \
        .name = (name_), .batch = (batch_), .heads = (heads_), .kv_heads = (kv_heads_),           \
        .width = (width_), .value_width = (value_width_), .queries = (queries_), .keys = (keys_), \
        __VA_ARGS__                                                                               \
    }
#define TOKEN_MAJOR .query_layout = LOWTRI_TOKEN_MAJOR, .cache_layout = LOWTRI_TOKEN_MAJOR

const struct shape lowtri_suite[SUITE_SIZE] = {
    ROW("gpt2-256", 1, 12, 12, 64, 64, 256, 256, .causal = true),
    ROW("1b-1k", 1, 32, 8, 64, 64, 1024, 1024, .causal = true),
    ROW("8b-2k", 1, 32, 8, 128, 128, 2048, 2048, .causal = true),
    ROW("chunk", 1, 32, 8, 128, 128, 256, 8192, .causal = true),
    ROW("window", 1, 8, 4, 256, 256, 4096, 4096, .causal = true, .window = 1024),
    ROW("verify", 1, 32, 8, 128, 128, 8, 4096, .causal = true),
    ROW("dec-8b", 1, 32, 8, 128, 128, 1, 8192, .causal = true),
    ROW("dec-qwen", 1, 14, 2, 64, 64, 1, 4096, .causal = true),
    ROW("dec-mha", 1, 32, 32, 128, 128, 1, 2048, .causal = true),
    ROW("draft-2", 1, 32, 8, 128, 128, 2, 4096, .causal = true),
    ROW("draft-4", 1, 32, 8, 128, 128, 4, 4096, .causal = true),
    ROW("dec-mla", 1, 16, 1, 576, 512, 1, 4096, .causal = true, .value_in_key = true),
    ROW("minilm-32", 32, 12, 12, 32, 32, 32, 32, TOKEN_MAJOR),
    ROW("minilm-128", 16, 12, 12, 32, 32, 128, 128, TOKEN_MAJOR),
    ROW("t5-bias", 4, 8, 8, 64, 64, 512, 512, .has_bias = true),
};

struct shape lowtri_suite_row(const char *name) {
    const struct shape *row = lowtri_suite;
    while (strcmp(row->name, name) != 0) row++;
    return *row;
}

static lowtri_status within(const char *name, int64_t value, int64_t least, int64_t most,
                            lowtri_error *error) {
    if (least <= value && value <= most) return LOWTRI_OK;
    return REFUSE(error, "%s is %" PRId64 "; expected %" PRId64 " to %" PRId64, name, value, least,
                  most);
}

static lowtri_status check_blocks(lowtri_type type, int64_t width, lowtri_error *error) {
    const struct format format = format_of(type);
    if (width % format.unit_elements == 0) return LOWTRI_OK;
    return REFUSE(error, "%s needs widths that are multiples of %d, not %" PRId64, format.name,
                  format.unit_elements, width);
}

lowtri_status lowtri_shape_validate(const struct shape *shape, lowtri_error *error) {
    TRY(within("batch", shape->batch, 1, INT32_MAX, error));
    TRY(within("heads", shape->heads, 1, INT32_MAX, error));
    TRY(within("kv_heads", shape->kv_heads, 1, shape->heads, error));
    TRY(within("keys", shape->keys, 1, LOWTRI_MAX_TOKENS, error));
    TRY(within("queries", shape->queries, 1, LOWTRI_MAX_TOKENS, error));
    TRY(within("width", shape->width, 1, LOWTRI_MAX_WIDTH, error));
    TRY(within("value_width", shape->value_width, 1,
               shape->value_in_key ? shape->width : LOWTRI_MAX_WIDTH, error));
    TRY(within("window", shape->window, 0, LOWTRI_MAX_TOKENS, error));
    TRY(within("chunk", shape->chunk, 0, LOWTRI_MAX_TOKENS, error));
    TRY(within("top_k", shape->top_k, 0, LOWTRI_MAX_TOKENS, error));
    if (shape->heads % shape->kv_heads)
        return REFUSE(error, "kv_heads is %" PRId64 ", which does not divide the %" PRId64 " heads",
                      shape->kv_heads, shape->heads);
    if (!has_trait(shape->query_type, FORMAT_FLOAT))
        return REFUSE(error, "queries cannot be %s, only %s", format_of(shape->query_type).name,
                      lowtri_list_names(names_of_types(FLOAT_TYPES).names, TYPE_COUNT, "").text);
    TRY(check_blocks(shape->key_type, shape->width, error));
    return check_blocks(value_type_of(shape), shape->value_width, error);
}

lowtri_attention lowtri_shape_call(const struct shape *shape) {
    lowtri_attention call = {
        .size = sizeof call,
        .batch = shape->batch,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .queries = shape->queries,
        .keys = shape->keys,
        .width = shape->width,
        .value_width = shape->value_width,
        .q = {.type = shape->query_type, .layout = shape->query_layout},
        .k = {.type = shape->key_type, .layout = shape->cache_layout},
        .v = {.type = value_type_of(shape), .layout = shape->cache_layout},
        .out = {.type = shape->query_type, .layout = shape->query_layout},
        .precision = shape->precision,
        .causal = shape->causal,
        .softcap = shape->softcap,
        .has_window_left = shape->window > 0,
        .window_left = shape->window > 0 ? (int32_t)shape->window - 1 : 0,
        .chunk = (int32_t)shape->chunk,
    };
    if (shape->value_in_key)
        call.v = lowtri_with_strides(
            call.k, (struct extents){shape->batch, shape->kv_heads, shape->keys, shape->width});
    return call;
}

struct key_range {
    int64_t first, end;
};

static struct key_range keys_seen_by(const struct shape *shape, int64_t query) {
    const int64_t position = query + shape->keys - shape->queries;
    struct key_range seen = {0, shape->causal ? position + 1 : shape->keys};
    if (shape->window && position >= shape->window) seen.first = position - shape->window + 1;
    if (shape->chunk) {
        const int64_t start = position < 0 ? -shape->chunk : position - position % shape->chunk;
        if (seen.first < start) seen.first = start;
        if (seen.end > start + shape->chunk) seen.end = start + shape->chunk;
    }
    if (seen.end < seen.first) seen.end = seen.first;
    return seen;
}

static int64_t picked_among(const struct shape *shape, int64_t keys, int64_t rows) {
    return shape->top_k ? min64(keys, rows * shape->top_k) : keys;
}

/* One key is drawn from each of equal stretches, so that none is drawn twice. */
lowtri_indices lowtri_pick_keys(const struct shape *shape, int32_t *indices) {
    const int64_t count = picks_in_a_row(shape);
    uint64_t state = 1;
    for (int64_t row = 0; row < shape->batch * shape->queries; row++) {
        const struct key_range seen = keys_seen_by(shape, row % shape->queries);
        const int64_t keys = seen.end - seen.first, picks = picked_among(shape, keys, 1);
        int32_t *own = indices + row * count;
        for (int64_t pick = 0; pick < picks; pick++) {
            const int64_t first = keys * pick / picks, stretch = keys * (pick + 1) / picks - first;
            own[pick] = (int32_t)(seen.first + first + random_below(&state, stretch));
        }
        for (int64_t pick = picks; pick < count; pick++) own[pick] = -1;
    }
    return (lowtri_indices){.data = indices, .count = count};
}

/* One row is drawn from each of equal stretches, so that no chunk size lines up with the sample. */
double lowtri_shape_pairs(const struct shape *shape) {
    enum { MOST_ROWS = 4096 };
    const int64_t rows = shape->queries < MOST_ROWS ? shape->queries : MOST_ROWS;
    uint64_t state = 0;
    double pairs = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t first = shape->queries * row / rows;
        const int64_t stretch = shape->queries * (row + 1) / rows - first;
        const struct key_range seen = keys_seen_by(shape, first + random_below(&state, stretch));
        pairs += (double)picked_among(shape, seen.end - seen.first, 1) * (double)stretch;
    }
    return pairs * (double)(shape->batch * shape->heads);
}

double lowtri_shape_flops(const struct shape *shape) {
    return 2.0 * (double)(shape->width + shape->value_width) * lowtri_shape_pairs(shape);
}

double lowtri_shape_cache_bytes(const struct shape *shape) {
    const int64_t keys =
        picked_among(shape, shape->keys - keys_seen_by(shape, 0).first, shape->queries);
    return (double)token_bytes(shape) * (double)keys * (double)(shape->batch * shape->kv_heads);
}

struct problem lowtri_shape_problem(const struct shape *shape) {
    struct problem problem = {
        .query_type = shape->query_type,
        .key_type = shape->key_type,
        .width = (int32_t)shape->width,
        .value_width = (int32_t)shape->value_width,
        .kv_heads = shape->kv_heads,
        .group = shape->heads / shape->kv_heads,
        .queries = shape->queries,
        .keys = shape->keys,
    };
    lowtri_allow_engines(&problem, shape->precision, value_type_of(shape), shape->query_type);
    struct shape by_rule = *shape;
    by_rule.causal &= !shape->has_dense_mask;
    const struct key_range seen = keys_seen_by(&by_rule, shape->queries / 2);
    problem.typical_keys = max64(seen.end - seen.first, 1);
    return problem;
}
