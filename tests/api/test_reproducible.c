/* Under `reproducible`, a row's bits depend on its query, its visible keys and their positions. */
#include <string.h>

#include "dispatch/api/context.h"
#include "tests/api/harness.h"

static void check_any_method(void) {
    lowtri_attention call = random_call(scene, one_in(scene, 6) ? LARGE_WORK : SMALL_WORK);
    add_training_rules(scene, &call);
    make_reproducible(scene, &call);
    const struct result first = attend(&call);
    assert_close(&call, first, reference(scene, &call));
    FOR_EACH_FORCED_ALGORITHM(algorithm) {
        struct tiling tiling = random_tiling(scene, lowtri_context_kernels(context));
        tiling.overrules_algorithm = tiling.overrules_engine = true;
        tiling.algorithm = algorithm;
        tiling.engine = ENGINE_COUNT - 1;
        force_tiling(tiling);
        call.threads = (int32_t)choose(scene, 1, MOST_THREADS);
        assert_same_bits(&call, first, attend(&call));
    }
}

TEST(whatever_the_algorithm_tiling_and_threads) {
    for_random_cases(100, check_any_method);
}

static lowtri_attention one_pass(int64_t tokens, int64_t width, lowtri_type cache) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 2,
                             .kv_heads = 1,
                             .queries = tokens,
                             .keys = tokens,
                             .width = width,
                             .k.type = cache,
                             .v.type = cache,
                             .causal = true,
                             .reproducible = true};
    add_plain_tensors(scene, &call);
    call.q = with_strides(call.q, query_shape(&call, width));
    call.k = with_strides(call.k, key_shape(&call, width));
    call.v = with_strides(call.v, key_shape(&call, width));
    return call;
}

static lowtri_attention random_pass(void) {
    const int64_t width = PICK(scene, 19, 32, 64), tokens = choose(scene, 70, 300);
    lowtri_attention call = one_pass(tokens, width, random_cache_type(scene, width));
    call.has_window_left = one_in(scene, 2);
    if (call.has_window_left) call.window_left = (int32_t)choose(scene, 0, 150);
    if (one_in(scene, 3)) call.softcap = 5;
    if (one_in(scene, 3)) call.alibi_slopes = FLOATS(0.3f, 0.01f);
    if (one_in(scene, 3)) call.sinks = FLOATS(2, -1);
    return call;
}

static void advance(lowtri_tensor *tensor, int64_t tokens) {
    tensor->data = (const char *)tensor->data + tokens * tensor->token_stride;
}

/* Some of its queries, with the cache filled as far as they go. */
static lowtri_attention chunk_of(const lowtri_attention *pass, int64_t first, int64_t count) {
    lowtri_attention chunk = *pass;
    chunk.queries = count;
    chunk.keys = first + count;
    advance(&chunk.q, first);
    return chunk;
}

/* The outputs are the chunk's own, so that blanking them is quick. */
static void assert_chunks_match(const lowtri_attention *pass, int64_t size) {
    const struct result whole = attend(pass);
    lowtri_attention own = chunk_of(pass, 0, size);
    own.out = plain_tensor(scene, LOWTRI_F32, query_shape(&own, own.width));
    own.lse = NEW(scene, float, row_count(&own));
    const struct buffer *last_kept = scene->buffers;
    for (int64_t first = 0; first + size <= pass->queries; first += size) {
        lowtri_attention chunk = chunk_of(pass, first, size);
        chunk.out = own.out, chunk.lse = own.lse;
        assert_same_bits(&chunk, rows_of(whole, first * 2, size * 2), attend(&chunk));
        free_buffers_after(scene, last_kept); /* a process may have only so many mappings */
    }
}

TEST(decoding_4096_tokens_gives_the_bits_of_one_pass) {
    const lowtri_attention pass = one_pass(scaled(4096), 16, LOWTRI_F16);
    assert_chunks_match(&pass, 1);
    assert_true(trace.kernels.pairs[ALGORITHM_DECODE][ENGINE_F32] > 0);
}

static void check_chunks(void) {
    const lowtri_attention pass = random_pass();
    assert_chunks_match(&pass, PICK(scene, 1, 3, 7, 12, 37, 65));
}

TEST(whatever_the_chunks) {
    for_random_cases(20, check_chunks);
}

/* A copy of the cache, `padding` columns further on, in the layout that `moved` describes. */
static void move_cache(const lowtri_attention *pass, lowtri_attention *moved, int64_t padding) {
    moved->k = random_tensor(scene, pass->k.type, key_shape(moved, pass->width), NO_AXIS);
    moved->v = random_tensor(scene, pass->v.type, key_shape(moved, pass->width), NO_AXIS);
    const struct sequence from = sequence_of(pass, 0), to = sequence_of(moved, 0);
    for (int64_t row = 0; row < 2 * pass->keys; row++) {
        const struct line old = (row % 2 ? v_line : k_line)(pass, &from, 0, row / 2);
        const struct line new = (row % 2 ? v_line : k_line)(moved, &to, 0, row / 2 + padding);
        for (int64_t unit = 0; unit < unit_count(old.type, pass->width); unit++)
            memcpy(new.data + unit *new.stride, old.data + unit * old.stride, old.stride);
    }
}

static void check_padding(void) {
    const lowtri_attention pass = random_pass();
    const int32_t left = (int32_t)choose(scene, 0, 130);
    lowtri_attention moved = pass;
    moved.keys = left + pass.keys + choose(scene, 0, 70);
    moved.key_starts = INTS(left);
    moved.cache_lens = INTS(left + (int32_t)pass.keys);
    if (one_in(scene, 2)) add_random_pages(scene, &moved);
    move_cache(&pass, &moved, left);
    force_algorithm(choose(scene, 0, ALGORITHM_COUNT - 1));
    const struct result padded = attend(&moved);
    assert_same_bits(&moved, padded, attend(&pass));
}

TEST(whatever_the_padding_and_the_layout) {
    for_random_cases(20, check_padding);
}

static void check_sliding_cache(void) {
    lowtri_attention pass = random_pass();
    pass.has_window_left = true;
    pass.window_left = (int32_t)choose(scene, 0, 69);
    const struct result whole = attend(&pass);

    const int64_t query = choose(scene, pass.window_left, pass.queries - 1);
    const int64_t dropped = query - pass.window_left;
    lowtri_attention step = chunk_of(&pass, query, 1);
    step.keys -= dropped;
    advance(&step.k, dropped), advance(&step.v, dropped);
    int32_t *positions = NEW(scene, int32_t, step.keys);
    for (int64_t key = 0; key < step.keys; key++) positions[key] = (int32_t)(dropped + key);
    step.key_positions = positions;
    step.q_positions = positions + step.keys - 1;
    assert_same_bits(&step, rows_of(whole, query * 2, 2), attend(&step));

    if (step.keys < 2) return;
    positions[0] = positions[1];
    REFUSES("count up by one", lowtri_attend(context, &step, &error));
}

TEST(whatever_has_slid_out_of_a_cache_with_positions) {
    for_random_cases(20, check_sliding_cache);
}

/* Made of whole numbers, so that no machine's mathematical library has a say. */
static void store_exact_inputs(lowtri_tensor tensor, struct shape shape) {
    float values[LOWTRI_MAX_WIDTH];
    for (int64_t row = 0; row < shape.heads * shape.tokens; row++) {
        for (int64_t i = 0; i < shape.width; i++)
            values[i] = (float)(random_bits(scene) >> 44) * 0x1p-17f - 4;
        store(line_at(tensor, shape, 0, row % shape.heads, row / shape.heads), values, shape.width);
    }
}

static uint64_t add_to_digest(uint64_t digest, const float *values, int64_t count) {
    const uint8_t *bytes = (const uint8_t *)values;
    for (size_t i = 0; i < count * sizeof *values; i++)
        digest = (digest ^ bytes[i]) * 0x100000001b3;
    return digest;
}

TEST(one_digest_holds_on_every_vector_tier) {
    if (strcmp(lowtri_context_kernels(context)->name, "portable") == 0) skip(); /* it has no FMA */
    const lowtri_type caches[] = {LOWTRI_F32, LOWTRI_F16, LOWTRI_BF16, LOWTRI_Q8_0, LOWTRI_Q5_1};
    uint64_t digest = 0;
    for (int64_t i = 0; i < 2 * COUNT(caches); i++) {
        lowtri_attention call = one_pass(i % 2 ? 200 : 330, i < 2 ? 45 : 64, caches[i / 2]);
        scene->state = i;
        store_exact_inputs(call.q, query_shape(&call, call.width));
        store_exact_inputs(call.k, key_shape(&call, call.width));
        store_exact_inputs(call.v, key_shape(&call, call.width));
        call.has_scale = true, call.scale = i % 4 ? 0.1f : 0.9f; /* the latter underflows weights */
        if (i % 3 == 1) call.softcap = 7, call.sinks = FLOATS(6, -1), call.dropout = 0.25f;
        call.has_dropout_seed = true;
        if (i % 3 == 2) call.alibi_slopes = FLOATS(0.7f, 0.013f);
        const struct result result = attend(&call);
        digest = add_to_digest(digest, result.out, result.rows * result.width);
        digest = add_to_digest(digest, result.lse, result.rows);
    }
    assert_int_equal(digest, leaves_out_subnormals() ? 0x35680ab7c4f4ea7f : 0xc721d698ae84ffed);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(whatever_the_algorithm_tiling_and_threads),
        CASE(decoding_4096_tokens_gives_the_bits_of_one_pass),
        CASE(whatever_the_chunks),
        CASE(whatever_the_padding_and_the_layout),
        CASE(whatever_has_slid_out_of_a_cache_with_positions),
        CASE(one_digest_holds_on_every_vector_tier),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
