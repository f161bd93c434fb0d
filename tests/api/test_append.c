/* Storing new tokens in a cache. */
#include <math.h>

#include "tests/api/harness.h"

/* The attention call that would read the cache: its queries are the new tokens. */
static lowtri_attention random_reader(void) {
    lowtri_attention reader = {.size = sizeof reader, .batch = choose(scene, 1, 3)};
    reader.heads = choose(scene, 1, 3);
    reader.width = PICK(scene, 1, 7, 32, 33, 64, 96, 576);
    if (one_in(scene, 2)) reader.value_width = PICK(scene, 5, 32, 48);
    reader.queries = PICK(scene, 1, 2, 19);
    reader.keys = reader.queries + choose(scene, 0, 30);

    int32_t *filled = NEW(scene, int32_t, reader.batch), *real = NEW(scene, int32_t, reader.batch);
    int32_t *starts = sparse(scene, (reader.batch + 1) * 4);
    for (int64_t index = 0; index < reader.batch; index++) {
        filled[index] = (int32_t)choose(scene, reader.queries, reader.keys);
        real[index] = (int32_t)choose(scene, 0, reader.queries);
        starts[index + 1] = starts[index] + real[index];
    }
    reader.cache_lens = filled;
    if (one_in(scene, 3)) {
        reader.cu_seqlens_q = starts;
        reader.queries = starts[reader.batch];
    } else if (one_in(scene, 2)) {
        reader.q_lens = real;
    }
    if (one_in(scene, 2)) add_random_pages(scene, &reader);
    return reader;
}

/* K or V. Scales are powers of two, so that there is one right way to round. */
struct side {
    int64_t width;
    lowtri_tensor tokens, cache;
    float *descale;
};

static struct side random_side(const lowtri_attention *reader, int64_t width) {
    struct side side = {.width = width};
    const struct shape shape = query_shape(reader, width);
    side.tokens = random_tensor(scene, random_float_type(scene), shape, OUTER_AXES);
    side.cache =
        random_tensor(scene, random_cache_type(scene, width), key_shape(reader, width), NO_AXIS);
    const float size = ldexpf(1, (int)PICK(scene, 0, 0, -16, -7, 8));
    for (int64_t plane = 0; plane < shape.batch * shape.heads; plane++)
        for (int64_t token = 0; token < shape.tokens; token++)
            store_normal(
                scene, line_at(side.tokens, shape, plane / shape.heads, plane % shape.heads, token),
                width, one_in(scene, 20) ? 0 : size);
    if (one_in(scene, 2)) return side;
    side.descale = NEW(scene, float, reader->batch * reader->heads);
    for (int64_t i = 0; i < reader->batch * reader->heads; i++)
        side.descale[i] = ldexpf(1, (int)choose(scene, -2, 2));
    return side;
}

static void assert_stored(struct line source, struct line stored, int64_t width, float descale) {
    float values[LOWTRI_MAX_WIDTH], storage[LOWTRI_MAX_WIDTH];
    const struct line expected = {(uint8_t *)storage, stored_unit_bytes(stored.type), stored.type};
    for (int64_t i = 0; i < width; i++) values[i] = (float)load(source, i) / descale;
    store(expected, values, width);
    for (int64_t i = 0; i < width; i++)
        if (load(stored, i) != load(expected, i) && !is_left_out(stored.type, values[i]))
            FAIL("%.9g became %.9g in type %d, not %.9g", values[i], load(stored, i), stored.type,
                 load(expected, i));
}

static void assert_only_new_tokens_stored(lowtri_attention reader, const struct side *side) {
    reader.width = side->width;
    reader.q = side->tokens;
    reader.k = side->cache;
    for (int64_t index = 0; index < reader.batch; index++) {
        const struct sequence sequence = sequence_of(&reader, index);
        for (int64_t head = 0; head < reader.heads; head++) {
            for (int64_t token = 0; token < sequence.live_queries; token++) {
                const int64_t column = sequence.filled_keys - sequence.live_queries + token;
                const struct line stored = k_line(&reader, &sequence, head, column);
                assert_stored(q_line(&reader, &sequence, head, token), stored, side->width,
                              side->descale ? side->descale[index * reader.heads + head] : 1);
                blank(stored, side->width);
            }
        }
    }
    assert_true(is_blank(scene, side->cache.data));
}

static void check_append(void) {
    const lowtri_attention reader = random_reader();
    const bool has_v = !one_in(scene, 4);
    const struct side k = random_side(&reader, reader.width);
    const struct side v = has_v ? random_side(&reader, value_width_of(&reader)) : (struct side){0};
    const lowtri_append call = {
        .size = sizeof call,
        .batch = reader.batch,
        .kv_heads = reader.heads,
        .tokens = reader.queries,
        .keys = reader.keys,
        .width = reader.width,
        .value_width = reader.value_width,
        .k = k.tokens,
        .v = v.tokens,
        .k_cache = k.cache,
        .v_cache = v.cache,
        .cache_lens = reader.cache_lens,
        .token_lens = reader.q_lens,
        .cu_seqlens = reader.cu_seqlens_q,
        .k_descale = k.descale,
        .v_descale = v.descale,
        .pages = reader.pages,
    };
    assert_ok(lowtri_cache_append(context, &call, &error));
    assert_only_new_tokens_stored(reader, &k);
    if (has_v) assert_only_new_tokens_stored(reader, &v);
}

TEST(new_tokens_are_rounded_into_place_and_nothing_else_is_written) {
    for_random_cases(150, check_append);
}

static struct line counted_row(lowtri_type type, const float *values, int64_t width,
                               int64_t *saturated) {
    const int64_t bytes = stored_unit_bytes(type) * (type == LOWTRI_FP8 ? width : 1);
    const lowtri_append call = {
        .size = sizeof call,
        .batch = 1,
        .kv_heads = 1,
        .tokens = 1,
        .keys = 1,
        .width = width,
        .k.data = values,
        .k_cache = {.data = guarded(scene, bytes), .type = type},
        .cache_lens = INTS(1),
        .saturated = saturated,
    };
    assert_ok(lowtri_cache_append(context, &call, &error));
    return (struct line){(uint8_t *)call.k_cache.data, 0, type};
}

static struct line appended_row(lowtri_type type, const float *values, int64_t width) {
    return counted_row(type, values, width, NULL);
}

TEST(the_edges_of_each_type) {
    const struct {
        lowtri_type type;
        float value, stored;
    } cases[] = {
        {LOWTRI_FP8, 448, 448},
        {LOWTRI_FP8, 470, 448},
        {LOWTRI_FP8, -INFINITY, -448},
        {LOWTRI_FP8, NAN, NAN},
        {LOWTRI_FP8, 17, 16},
        {LOWTRI_FP8, 19, 20},
        {LOWTRI_FP8, 0x1p-9f, 0x1p-9f},
        {LOWTRI_FP8, 0x1p-10f, 0},
        {LOWTRI_F16, 65519, 65504},
        {LOWTRI_F16, 65520, INFINITY},
        {LOWTRI_F16, 0x3p-25f, 0x1p-23f},
        {LOWTRI_F16, 2049, 2048},
        {LOWTRI_F16, NAN, NAN},
        {LOWTRI_BF16, 257, 256},
        {LOWTRI_BF16, 259, 260},
        {LOWTRI_BF16, -INFINITY, -INFINITY},
        {LOWTRI_BF16, __builtin_nanf("0x3fffff"), NAN},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        if (is_left_out(cases[i].type, cases[i].value)) continue;
        assert_near(load(appended_row(cases[i].type, &cases[i].value, 1), 0), cases[i].stored, 0);
        assert_near(rounded(cases[i].type, cases[i].value), cases[i].stored, 0);
    }
}

TEST(a_block_saturates_where_its_scale_would_overflow) {
    const struct {
        lowtri_type type;
        float value, stored;
    } cases[] = {
        {LOWTRI_Q8_0, 127 * 65504, 127 * 65504}, {LOWTRI_Q8_0, 9e6f, 127 * 65504},
        {LOWTRI_Q8_0, -3e38f, -127 * 65504},     {LOWTRI_Q8_0, INFINITY, NAN},
        {LOWTRI_Q4_0, 8 * 65504, 8 * 65504},     {LOWTRI_Q4_0, 6e5f, 8 * 65504},
        {LOWTRI_Q4_0, -3e38f, -8 * 65504},       {LOWTRI_Q4_0, NAN, NAN},
        {LOWTRI_Q5_0, 2e6f, 16 * 65504},         {LOWTRI_Q5_0, -INFINITY, NAN},
        {LOWTRI_Q4_1, 3e38f, 15 * 65504},        {LOWTRI_Q4_1, NAN, NAN},
        {LOWTRI_Q5_1, 3e6f, 31 * 65504},         {LOWTRI_Q5_1, -INFINITY, NAN},
        {LOWTRI_IQ4_NL, -3e38f, -127 * 65504},   {LOWTRI_IQ4_NL, INFINITY, NAN},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const float values[BLOCK] = {cases[i].value, 65504};
        const struct line stored = appended_row(cases[i].type, values, BLOCK);
        assert_near(load(stored, 0), cases[i].stored, 0);
        assert_near(load(stored, 1), isnan(cases[i].stored) ? NAN : 65504, 0);
    }
}

TEST(a_minimum_saturates_too) {
    const float values[] = {-3e38f, -7e4f, 7e4f};
    for (int64_t i = 0; i < 2 * COUNT(values); i++) {
        float block[BLOCK];
        for (int element = 0; element < BLOCK; element++) block[element] = values[i / 2];
        const struct line stored = appended_row(i % 2 ? LOWTRI_Q4_1 : LOWTRI_Q5_1, block, BLOCK);
        assert_near(load(stored, 5), fmaxf(block[5], -65504), block[5] > 0 ? 4 : 0);
    }
}

TEST(the_values_that_saturate_are_counted) {
    const struct {
        lowtri_type type;
        float largest;
    } cases[] = {
        {LOWTRI_FP8, 448},         {LOWTRI_Q8_0, 127 * 65504}, {LOWTRI_IQ4_NL, -127 * 65504},
        {LOWTRI_Q5_0, 16 * 65504}, {LOWTRI_Q4_0, -8 * 65504},  {LOWTRI_Q5_1, 31 * 65504},
        {LOWTRI_Q4_1, 15 * 65504}, {LOWTRI_Q5_1, -65504},      {LOWTRI_Q4_1, -65504},
    };
    int64_t saturated = -1;
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const float largest = cases[i].largest;
        const float fitting[BLOCK] = {largest, largest * 1.0001f};
        counted_row(cases[i].type, fitting, BLOCK, &saturated);
        assert_int_equal(saturated, 0);
        const float beyond[BLOCK] = {largest * 1.05f, largest, largest * 100};
        const struct line stored = counted_row(cases[i].type, beyond, BLOCK, &saturated);
        assert_int_equal(saturated, 2);
        assert_near(load(stored, 0), largest, 0);
    }
    counted_row(LOWTRI_FP8, FLOATS(NAN), 1, &saturated);
    assert_int_equal(saturated, 0);
    counted_row(LOWTRI_F16, FLOATS(1e9f), 1, &saturated);
    assert_int_equal(saturated, 0);
}

static lowtri_status try_append(const lowtri_append *call) {
    return lowtri_cache_append(context, call, &error);
}

#define BAD(words, ...) REFUSES_CHANGE(try_append, valid, words, __VA_ARGS__)

TEST(a_bad_call_is_refused_before_any_token_is_stored) {
    const struct shape cache = {2, 1, 8, 32};
    const lowtri_append valid = {
        .size = sizeof valid,
        .batch = 2,
        .kv_heads = 1,
        .tokens = 2,
        .keys = 8,
        .width = 32,
        .k.data = sparse(scene, 512),
        .v.data = sparse(scene, 512),
        .k_cache = plain_tensor(scene, LOWTRI_F16, cache),
        .v_cache = plain_tensor(scene, LOWTRI_Q8_0, cache),
        .cache_lens = INTS(2, 8),
    };
    BAD("size", call.size = 0);
    BAD("tokens", call.tokens = -1);
    BAD("width", call.width = LOWTRI_MAX_WIDTH + 1);
    BAD("width", call.value_width = 16);
    BAD("cache_lens", call.cache_lens = NULL);
    BAD("cache_lens[1]", call.cache_lens = INTS(2, 9));
    BAD("cache_lens[1]", call.cache_lens = INTS(2, 1));
    BAD("token_lens[1]", call.token_lens = INTS(2, 3));
    BAD("cu_seqlens[2]", call.cu_seqlens = INTS(0, 1, 3));
    BAD("k.type", call.k.type = LOWTRI_Q8_0);
    BAD("k_cache.type", call.k_cache.type = LOWTRI_BOOL);
    BAD("v_cache", call.v_cache.data = NULL);
    BAD("k_descale", call.k_descale = FLOATS(1, 0));
    BAD("v_descale", call.v_descale = FLOATS(1, NAN));
    BAD("overlap", call.k.data = call.k_cache.data);
    BAD("overlap", call.saturated = (int64_t *)call.k_cache.data);
    BAD("sequence 1", call.pages = (lowtri_pages){INTS(0, -1, 2, 4), 0, 4, 4});
    assert_true(is_blank(scene, valid.k_cache.data) && is_blank(scene, valid.v_cache.data));
    assert_ok(try_append(&valid));
}

static void count_shares(void *host, int64_t count, lowtri_body *body, void *work) {
    *(int64_t *)host = count;
    while (count--) body(work, count);
}

TEST(many_tokens_are_shared_among_threads) {
    enum { TOKENS = 301, WIDTH = 256, HEADS = 2 };
    lowtri_attention reader = {.size = sizeof reader,
                               .batch = 3,
                               .heads = HEADS,
                               .queries = TOKENS,
                               .keys = TOKENS + 9,
                               .width = WIDTH,
                               .q_lens = INTS(TOKENS, 0, 77),
                               .cache_lens = INTS(TOKENS + 5, 3, 77)};
    lowtri_attention prompt = {.size = sizeof prompt,
                               .batch = 1,
                               .heads = HEADS,
                               .queries = TOKENS,
                               .keys = TOKENS,
                               .width = 32};
    add_plain_tensors(scene, &prompt);
    attend(&prompt);
    assert_true(trace.workers > 1); /* so the pool has started */
    for (int on_host = 0; on_host < 2; on_host++) {
        const struct side side = random_side(&reader, WIDTH);
        const lowtri_append call = {.size = sizeof call,
                                    .batch = reader.batch,
                                    .kv_heads = HEADS,
                                    .tokens = TOKENS,
                                    .keys = reader.keys,
                                    .width = WIDTH,
                                    .k = side.tokens,
                                    .k_cache = side.cache,
                                    .k_descale = side.descale,
                                    .cache_lens = reader.cache_lens,
                                    .token_lens = reader.q_lens};
        int64_t shares = 0;
        const lowtri_runner runner = {sizeof runner, count_shares, &shares, 5};
        assert_ok(on_host ? lowtri_cache_append_on(context, &call, &runner, &error)
                          : lowtri_cache_append(context, &call, &error));
        assert_int_equal(shares, on_host ? 5 : 0);
        assert_only_new_tokens_stored(reader, &side);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(many_tokens_are_shared_among_threads),
        CASE(new_tokens_are_rounded_into_place_and_nothing_else_is_written),
        CASE(the_edges_of_each_type),
        CASE(a_block_saturates_where_its_scale_would_overflow),
        CASE(a_minimum_saturates_too),
        CASE(the_values_that_saturate_are_counted),
        CASE(a_bad_call_is_refused_before_any_token_is_stored),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
