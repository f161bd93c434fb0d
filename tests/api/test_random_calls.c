/* Random calls against float64. */
#include <math.h>

#include "dispatch/api/context.h"
#include "tests/api/harness.h"

static void check_any_call(void) {
    lowtri_attention call = random_call(scene, one_in(scene, 6) ? LARGE_WORK : SMALL_WORK);
    if (one_in(scene, 2)) add_training_rules(scene, &call);
    const struct expected_row *expected = reference(scene, &call);
    assert_close(&call, attend(&call), expected);

    struct tiling tiling = random_tiling(scene, lowtri_context_kernels(context));
    tiling.overrules_algorithm = one_in(scene, 2);
    tiling.algorithm = choose(scene, 0, ALGORITHM_COUNT - 1);
    tiling.key_parts = one_in(scene, 2) ? (int32_t)choose(scene, 1, MAX_KEY_PARTS) : 0;
    tiling.job_heads = one_in(scene, 2) ? (int32_t)choose(scene, 1, 20) : 0;
    force_tiling(tiling);
    sometimes_force_an_engine();
    assert_close(&call, attend(&call), expected);
}

TEST(any_call_matches_under_any_tiling) {
    for_random_cases(300, check_any_call);
}

/* Narrow heads make room for enough keys to be split, under any algorithm. */
static void check_long_cache(void) {
    lowtri_attention call = {.size = sizeof call, .batch = 1, .kv_heads = 1, .threads = 2};
    call.heads = PICK(scene, 1, 2, 7);
    call.queries = PICK(scene, 1, 2, 20 / call.heads, 64 / call.heads);
    call.keys = choose(scene, 513, call.queries > 2 ? 2000 : 8192);
    call.width = PICK(scene, 8, 19, 32);
    add_random_lengths(scene, &call);
    add_random_rules(scene, &call);
    add_random_tensors(scene, &call);
    add_training_rules(scene, &call);
    sometimes_force_an_engine();
    assert_matches_reference(&call);
}

TEST(split_keys_match) {
    for_random_cases(40, check_long_cache);
}

/* One decode job takes several heads if their rows interleave in memory. */
static void check_interleaved_heads(void) {
    lowtri_attention call = {.size = sizeof call, .batch = 1, .queries = 1, .width = 32};
    call.kv_heads = choose(scene, 5, 16);
    call.heads = call.kv_heads * PICK(scene, 1, 2);
    call.keys = choose(scene, 129, 300);
    call.threads = 1;
    add_plain_tensors(scene, &call);
    call.k.layout = call.v.layout = LOWTRI_TOKEN_MAJOR;
    assert_matches_reference(&call);
}

TEST(each_head_of_a_job_reads_its_own_cache) {
    for_random_cases(8, check_interleaved_heads);
}

static void check_latent_cache(void) {
    lowtri_attention call = {.size = sizeof call, .batch = 1, .kv_heads = 1, .causal = true};
    call.width = 576;
    call.value_width = 512;
    call.heads = PICK(scene, 4, 16);
    call.queries = PICK(scene, 1, 3);
    call.keys = choose(scene, 3, 150);
    call.k.type = call.v.type = random_cache_type(scene, call.width);
    if (one_in(scene, 2)) add_random_pages(scene, &call);
    add_plain_tensors(scene, &call);
    call.v = with_strides(call.k, key_shape(&call, call.width));
    assert_matches_reference(&call);
}

TEST(v_may_be_a_view_of_k) {
    for_random_cases(8, check_latent_cache);
}

TEST(every_pair_of_cache_types_matches_in_every_algorithm) {
    for (int32_t k_type = 0; k_type < TYPE_COUNT; k_type++) {
        for (int32_t v_type = 0; v_type < TYPE_COUNT; v_type++) {
            if (k_type == LOWTRI_BOOL || v_type == LOWTRI_BOOL) continue;
            lowtri_attention call = {.size = sizeof call,
                                     .batch = 1,
                                     .heads = 2,
                                     .kv_heads = 1,
                                     .queries = 5,
                                     .keys = 35,
                                     .width = 64,
                                     .value_width = 32,
                                     .causal = true,
                                     .k.type = k_type,
                                     .v.type = v_type};
            add_plain_tensors(scene, &call);
            call.precision = LOWTRI_PRECISION_DEFAULT;
            FOR_EACH_FORCED_ALGORITHM(algorithm) assert_matches_reference(&call);
            call.precision = LOWTRI_PRECISION_FAST;
            for (enum engine_id engine = ENGINE_INT16; engine < ENGINE_COUNT; engine++) {
                force_engine(engine);
                FOR_EACH_FORCED_ALGORITHM(algorithm) assert_matches_reference(&call);
            }
        }
    }
}

struct spoiled_key {
    struct line line;
    int64_t width;
};

static struct spoiled_key random_key(const lowtri_attention *call) {
    const struct sequence sequence = sequence_of(call, choose(scene, 0, call->batch - 1));
    if (!sequence.filled_keys) return (struct spoiled_key){.width = 0};
    const int64_t head = choose(scene, 0, kv_heads_of(call) - 1), last = sequence.filled_keys - 1;
    const int64_t column = last - choose(scene, 0, last / PICK(scene, 1, 8));
    if (one_in(scene, 2))
        return (struct spoiled_key){k_line(call, &sequence, head, column), call->width};
    return (struct spoiled_key){v_line(call, &sequence, head, column), value_width_of(call)};
}

static void assert_spared_rows_match(const lowtri_attention *call, struct result clean,
                                     struct result spoiled, const struct expected_row *with_nan) {
    for (int64_t row = 0; row < clean.rows; row++)
        if (!isnan(with_nan[row].term_squares))
            assert_same_bits(call, rows_of(clean, row, 1), rows_of(spoiled, row, 1));
}

/* A row that sees a NaN only through a sentinel may instead be as it was before. */
static const struct expected_row *but_for_skipped_keys(const lowtri_attention *call,
                                                       struct result spoiled,
                                                       const struct expected_row *with_nan,
                                                       const struct expected_row *before) {
    const lowtri_attention skipping = without_sentinels(*call);
    struct expected_row *rows = reference(scene, &skipping);
    for (int64_t row = 0; row < spoiled.rows; row++) {
        const bool is_spared =
            !isnan(rows[row].term_squares) && !isnan(rows_of(spoiled, row, 1).out[0]);
        rows[row] = is_spared ? before[row] : with_nan[row];
    }
    return rows;
}

static void check_spoiled_keys(void) {
    const lowtri_attention call = random_call(scene, SMALL_WORK);
    sometimes_force_an_engine();
    const struct result clean = attend(&call);
    const struct expected_row *before = call.bias.data ? reference(scene, &call) : NULL;

    struct spoiled_key keys[2];
    for (int64_t i = 0; i < COUNT(keys); i++) {
        keys[i] = random_key(&call);
        blank(keys[i].line, keys[i].width);
    }
    const struct expected_row *with_nan = reference(scene, &call);
    const struct result spoiled = attend(&call);
    assert_close(&call, spoiled,
                 before ? but_for_skipped_keys(&call, spoiled, with_nan, before) : with_nan);
    assert_spared_rows_match(&call, clean, spoiled, with_nan);

    const float junk = one_in(scene, 2) ? INFINITY : -1e30f;
    for (int64_t i = 0; i < COUNT(keys); i++)
        fill(keys[i].line, is_blocked(keys[i].line.type) ? 1e30f : junk, keys[i].width);
    assert_spared_rows_match(&call, clean, attend(&call), with_nan);
}

TEST(junk_reaches_the_rows_that_see_it_and_no_bit_of_the_others) {
    for_random_cases(100, check_spoiled_keys);
}

static void check_token_by_token(void) {
    lowtri_attention call = {.size = sizeof call, .batch = 1, .heads = 4, .kv_heads = 2};
    call.causal = true;
    call.width = 32;
    call.queries = call.keys = choose(scene, 20, 80);
    call.has_window_left = true;
    call.window_left = (int32_t)choose(scene, 0, 100);
    add_plain_tensors(scene, &call);
    const struct expected_row *expected = reference(scene, &call);
    assert_close(&call, attend(&call), expected);

    lowtri_attention step = call;
    step.queries = 1;
    step.q = with_strides(call.q, query_shape(&call, call.width));
    for (int32_t filled = 1; filled <= call.keys; filled++) {
        step.cache_lens = &filled;
        assert_close(&step, attend(&step), expected + (filled - 1) * call.heads);
        step.q.data = (const char *)step.q.data + step.q.token_stride;
    }
}

TEST(decoding_token_by_token_equals_one_pass) {
    for_random_cases(3, check_token_by_token);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(any_call_matches_under_any_tiling),
        CASE(split_keys_match),
        CASE(each_head_of_a_job_reads_its_own_cache),
        CASE(v_may_be_a_view_of_k),
        CASE(every_pair_of_cache_types_matches_in_every_algorithm),
        CASE(junk_reaches_the_rows_that_see_it_and_no_bit_of_the_others),
        CASE(decoding_token_by_token_equals_one_pass),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
