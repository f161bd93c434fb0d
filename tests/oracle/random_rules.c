/* The visibility and score rules of a random call. */
#include <float.h>
#include <math.h>

#include "tests/oracle/random_call.h"

static const int32_t *random_integers(struct scene *scene, int64_t count, int64_t low,
                                      int64_t high) {
    int32_t *values = NEW(scene, int32_t, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (int32_t)(low + (int64_t)(random_bits(scene) % (high - low + 1)));
    return values;
}

static const float *random_floats(struct scene *scene, int64_t count, float low, float high) {
    float *values = NEW(scene, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = low + (high - low) * (float)(random_bits(scene) % 1000) / 1000;
    return values;
}

/* Scattered, as in a token tree, or wrapped around, as in a ring cache. */
static const int32_t *random_positions(struct scene *scene, struct shape shape, int64_t start,
                                       int64_t end) {
    const int64_t count = shape.batch * shape.tokens;
    if (one_in(scene, 3)) return random_integers(scene, count, start, end);
    int32_t *positions = NEW(scene, int32_t, count);
    const int64_t turn = choose(scene, 0, shape.tokens);
    for (int64_t i = 0; i < count; i++)
        positions[i] = (int32_t)(end - shape.tokens + (i + turn) % shape.tokens);
    return positions;
}

static void add_alignment(struct scene *scene, lowtri_attention *call) {
    if (one_in(scene, 6)) {
        const int64_t span = call->keys > call->queries ? call->keys : call->queries;
        const int64_t shift = PICK(scene, 0, 5, 1000, -span / 2, -span / 8, -span - 5);
        const int64_t start = shift < 0 ? shift : 0, end = span + shift;
        call->q_positions = random_positions(scene, query_shape(call, 1), start, end);
        call->key_positions = random_positions(
            scene,
            (struct shape){.batch = call->cu_seqlens_k ? 1 : call->batch, .tokens = call->keys},
            start, end);
    } else if (one_in(scene, 5)) {
        call->has_q_offset = true;
        call->q_offset =
            one_in(scene, 2) ? 0 : (int32_t)choose(scene, -call->queries, call->keys + 2);
    } else if (one_in(scene, 6)) {
        call->q_offsets = random_integers(scene, call->batch, -call->queries / 2, call->keys + 2);
    }
}

static int32_t random_span(struct scene *scene, const lowtri_attention *call) {
    if (one_in(scene, 20)) return INT32_MAX;
    return (int32_t)choose(scene, 0, PICK(scene, 3, 70, call->keys));
}

static void add_structure(struct scene *scene, lowtri_attention *call) {
    call->causal = one_in(scene, 2);
    if (call->causal && one_in(scene, 4))
        call->prefix_lens = random_integers(scene, call->batch, 0, call->keys / call->batch);
    call->has_window_left = one_in(scene, 4);
    call->has_window_right = one_in(scene, call->has_window_left ? 2 : 12);
    if (call->has_window_left) call->window_left = random_span(scene, call);
    if (call->has_window_right) call->window_right = random_span(scene, call);
    if ((call->has_window_left || call->has_window_right) && one_in(scene, 2))
        call->global_keys = random_span(scene, call);
    if (one_in(scene, 7)) call->chunk = random_span(scene, call);
}

/* Patterns that give empty, full and mixed tiles, and tiles that differ in one pair. */
enum pattern { NOISE, TRIANGLE, BAND, PATCHES, RARE_HOLES, RARE_KEYS, PATTERNS };

static bool shows(struct scene *scene, enum pattern pattern, struct shape shape, int64_t plane,
                  int64_t row, int64_t column) {
    const int64_t behind = row + shape.width - shape.tokens - column + plane % 3;
    switch (pattern) {
    case TRIANGLE: return behind >= 0;
    case BAND: return behind >= 0 && behind < 90;
    case PATCHES: return (row / 40 + column / 150 + plane) % 3 != 1;
    case RARE_HOLES: return random_bits(scene) % 4000 != 0;
    case RARE_KEYS: return random_bits(scene) % (shape.width / 2 + 1) == 0;
    default: return random_bits(scene) % 4 != 0;
    }
}

/* A NaN for `shown` asks for unit-normal entries. */
static lowtri_tensor random_mask(struct scene *scene, const lowtri_attention *call,
                                 lowtri_type type, struct shape shape, float shown, float hidden) {
    struct shape stored = shape;
    if (one_in(scene, 2)) stored.batch = 1;
    if (one_in(scene, 2)) stored.heads = 1;
    if (one_in(scene, 6)) stored.tokens = 1;
    lowtri_tensor mask = random_tensor(scene, type, stored, ANY_AXIS);

    const enum pattern pattern = choose(scene, 0, PATTERNS - 1);
    float *values = NEW(scene, float, stored.width);
    for (int64_t plane = 0; plane < stored.batch * stored.heads; plane++) {
        for (int64_t row = 0; row < stored.tokens; row++) {
            for (int64_t column = 0; column < stored.width; column++)
                values[column] = !shows(scene, pattern, stored, plane, row, column) ? hidden
                                 : isnan(shown) ? random_normal(scene)
                                                : shown;
            store(line_at(mask, stored, plane / stored.heads, plane % stored.heads, row), values,
                  stored.width);
        }
    }

    if (stored.batch == shape.batch && stored.heads == shape.heads &&
        stored.tokens == shape.tokens && !call->cu_seqlens_q && !call->cu_seqlens_k)
        return mask;
    mask = with_strides(mask, stored);
    if (stored.batch == 1) mask.batch_stride = 0;
    if (stored.heads == 1) mask.head_stride = 0;
    if (stored.tokens == 1) mask.token_stride = 0;
    return mask;
}

static void add_bias(struct scene *scene, lowtri_attention *call) {
    const lowtri_type type = random_float_type(scene);
    /* -1e9 is -inf in f16, and -9984.5 is exact in f32 alone. */
    static const float sentinels[] = {-INFINITY, -INFINITY, -1e9f, -9984.5f, -95, -FLT_MAX};
    const float hidden = sentinels[choose(scene, 0, COUNT(sentinels) - 1)];
    call->bias =
        random_mask(scene, call, type, mask_shape(call), one_in(scene, 2) ? 0 : NAN, hidden);
    call->has_mask_below = isfinite(hidden) && one_in(scene, 2);
    if (call->has_mask_below) call->mask_below = one_in(scene, 4) ? -0.7f : hidden;
    if (one_in(scene, 3)) call->bias_scale = random_floats(scene, call->heads, 0.1f, 1);
}

static void add_masks(struct scene *scene, lowtri_attention *call) {
    const float truth = (float)PICK(scene, 1, 1, 2, 128, 255);
    if (one_in(scene, 7))
        call->visible = random_mask(scene, call, LOWTRI_BOOL, mask_shape(call), truth, 0);
    if (one_in(scene, 7))
        call->blocked = random_mask(scene, call, LOWTRI_BOOL, mask_shape(call), 0, truth);
    if (one_in(scene, 7)) {
        call->block_rows = (int32_t)PICK(scene, 1, 3, 16, 64, 128);
        call->block_keys = (int32_t)PICK(scene, 1, 5, 16, 64, 128);
        call->block_mask = random_mask(scene, call, LOWTRI_BOOL, block_mask_shape(call), truth, 0);
    }
    if (one_in(scene, 4)) add_bias(scene, call);
}

/* The products stay near unit-normal, which the error bounds are stated for. */
static void add_scores(struct scene *scene, lowtri_attention *call) {
    const int64_t caches = call->batch * kv_heads_of(call);
    call->has_scale = one_in(scene, 4);
    if (call->has_scale) call->scale = (float)choose(scene, -4, 4) / 4 / sqrtf((float)call->width);
    if (one_in(scene, 5)) call->softcap = (float)PICK(scene, 1, 5, 60, 100) / 2;
    if (one_in(scene, 5)) call->alibi_slopes = random_floats(scene, call->heads, 0, 0.25f);
    if (one_in(scene, 5)) call->sinks = random_floats(scene, call->heads, -3, 6);
    if (one_in(scene, 5)) call->k_descale = random_floats(scene, caches, 0.25f, 0.3f);
    if (one_in(scene, 5)) call->v_descale = random_floats(scene, caches, 0.5f, 2);
}

void add_random_rules(struct scene *scene, lowtri_attention *call) {
    if (one_in(scene, 8)) {
        call->causal = one_in(scene, 2);
        return;
    }
    add_alignment(scene, call);
    add_structure(scene, call);
    add_masks(scene, call);
    add_scores(scene, call);
}

/* Documents of about one length, whose numbers may come round again. */
static const int32_t *random_segments(struct scene *scene, int64_t count, int64_t tokens,
                                      int64_t length) {
    static const int32_t numbers[] = {7, 2, 3, INT32_MAX, -1, INT32_MIN};
    int32_t *segments = NEW(scene, int32_t, count * tokens);
    for (int64_t i = 0; i < count * tokens; i++)
        segments[i] = numbers[(tokens - i % tokens + i / tokens) / length % COUNT(numbers)];
    return segments;
}

/* With repeats, and padding anywhere. Padded rows hold what would be refused. */
void add_random_indices(struct scene *scene, lowtri_attention *call) {
    lowtri_indices *indices = &call->key_indices;
    indices->count = choose(scene, 1, PICK(scene, 3, 40));
    indices->heads = PICK(scene, 0, kv_heads_of(call), call->heads);
    indices->block_keys = PICK(scene, 0, 0, 1, 7, 64, 100);
    const int64_t heads = indices->heads ? indices->heads : 1, count = indices->count;
    const int64_t size = indices->block_keys ? indices->block_keys : 1;
    const int64_t plane = call->queries * count;
    int32_t *data = NEW(scene, int32_t, (call->cu_seqlens_q ? 1 : call->batch) * heads * plane);
    for (int64_t i = 0; i < call->batch * heads; i++) {
        const struct sequence sequence = sequence_of(call, i / heads);
        int32_t *own = data + (sequence.query_batch * heads + i % heads) * plane +
                       sequence.first_query * count;
        const uint64_t choices = (uint64_t)((sequence.keys + size - 1) / size + 1);
        for (int64_t entry = 0; entry < sequence.queries * count; entry++)
            own[entry] = entry < sequence.live_queries * count
                             ? (int32_t)(random_bits(scene) % choices) - 1
                             : INT32_MIN;
    }
    indices->data = data;
}

void add_training_rules(struct scene *scene, lowtri_attention *call) {
    if (one_in(scene, 3)) {
        const int64_t length = choose(scene, 1, 200);
        call->q_segments =
            random_segments(scene, call->cu_seqlens_q ? 1 : call->batch, call->queries, length);
        call->key_segments =
            random_segments(scene, call->cu_seqlens_k ? 1 : call->batch, call->keys, length);
    }
    if (one_in(scene, 4)) {
        call->dropout = (float)PICK(scene, 1, 1, 5, 9, 10) / 10;
        call->dropout_seed = random_bits(scene);
        call->has_dropout_seed = true;
    }
}

void make_reproducible(struct scene *scene, lowtri_attention *call) {
    call->reproducible = true;
    if (!call->key_positions) return;
    const int64_t count = (call->cu_seqlens_k ? 1 : call->batch) * call->keys;
    const int64_t first = choose(scene, -100, 100);
    int32_t *positions = NEW(scene, int32_t, count);
    for (int64_t i = 0; i < count; i++) positions[i] = (int32_t)(first + i % call->keys);
    call->key_positions = positions;
}
