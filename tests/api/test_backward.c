/* The backward pass. */
#include <math.h>

#include "dispatch/api/context.h"
#include "tests/api/both_passes.h"
#include "tests/api/runners.h"

static void check_any_call(void) {
    const lowtri_attention call = random_training_call(one_in(scene, 6) ? LARGE_WORK : SMALL_WORK);
    const lowtri_gradients gradients = random_gradients(scene, &call);
    assert_right_gradients(&call, &gradients, differentiate(&call, &gradients));
}

TEST(any_call_matches_float64) {
    for_random_cases(150, check_any_call);
}

static void check_long_call(void) {
    const lowtri_attention call = random_long_call();
    const lowtri_gradients gradients = random_gradients(scene, &call);
    assert_right_gradients(&call, &gradients, differentiate(&call, &gradients));
}

TEST(rows_cut_into_parts_match_float64) {
    for_random_cases(12, check_long_call);
}

static void check_same_bits(void) {
    lowtri_attention call =
        one_in(scene, 2) ? random_long_call() : random_training_call(SMALL_WORK);
    const lowtri_gradients gradients = random_gradients(scene, &call);
    call.threads = 1;
    const struct gradient_values first = differentiate(&call, &gradients);
    force_tiling(random_tiling(scene, lowtri_context_kernels(context)));
    call.threads = MOST_THREADS;
    assert_same_gradients(first, run_backward(&call, &gradients));

    const enum host host = choose(scene, 0, HOSTS - 1);
    const int64_t threads = choose(scene, 1, MOST_THREADS);
    struct team team = {host, threads};
    const lowtri_runner runner = runner_for(&team);
    assert_ok(lowtri_backward_on(context, &call, &gradients, &runner, &error));
    assert_same_gradients(first, take_gradients(scene, &call, &gradients));

    size_t bytes = 0;
    lowtri_plan *plan = NULL;
    assert_ok(lowtri_backward_plan_size(context, &call, &gradients, threads, &bytes, &error));
    assert_ok(lowtri_backward_plan_init(context, &call, &gradients, threads,
                                        NEW(scene, char, (int64_t)bytes), bytes, &plan, &error));
    for (int run = 0; run < 2; run++) {
        run_phases(plan, host, threads);
        assert_same_gradients(first, take_gradients(scene, &call, &gradients));
    }
}

TEST(the_bits_are_the_same_on_any_threads_level_and_tiling) {
    for_random_cases(20, check_same_bits);
}

/* The longest strips would keep too much of so many keys between their sweeps. */
TEST(strips_that_are_shortened_to_fit_give_the_same_bits) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = 300,
                             .keys = 20000,
                             .width = 4,
                             .out.type = LOWTRI_BF16,
                             .has_window_left = true,
                             .has_window_right = true,
                             .window_left = 40,
                             .global_keys = 3};
    add_plain_tensors(scene, &call);
    const lowtri_gradients gradients = plain_gradients(&call);
    struct tiling tiling = {
        .kernels = lowtri_context_kernels(context), .query_tile = TILE_STEP, .key_tile = TILE_STEP};
    force_tiling(tiling);
    const struct gradient_values in_bands = differentiate(&call, &gradients);
    assert_right_gradients(&call, &gradients, in_bands);
    tiling.query_tile = MAX_QUERY_TILE;
    force_tiling(tiling);
    call.threads = 1;
    assert_same_gradients(in_bands, run_backward(&call, &gradients));
}

static size_t backward_bytes(const lowtri_attention *call, const lowtri_gradients *gradients,
                             int64_t workers) {
    size_t bytes = 0;
    assert_ok(lowtri_backward_plan_size(context, call, gradients, workers, &bytes, &error));
    return bytes;
}

static lowtri_plan *backward_plan(const lowtri_attention *call, const lowtri_gradients *gradients,
                                  int64_t workers) {
    const size_t bytes = backward_bytes(call, gradients, workers);
    lowtri_plan *plan = NULL;
    assert_ok(lowtri_backward_plan_init(context, call, gradients, workers,
                                        sparse(scene, (int64_t)bytes), bytes, &plan, &error));
    return plan;
}

/* One head has more strips than two workers have slots, and so does the odd one of three. */
TEST(a_head_that_outlasts_a_round_gives_the_same_bits) {
    for (int64_t kv_heads = 1; kv_heads <= 3; kv_heads += 2) {
        lowtri_attention call = {.size = sizeof call,
                                 .batch = 1,
                                 .heads = 40 * kv_heads,
                                 .kv_heads = kv_heads,
                                 .queries = 450,
                                 .keys = 130,
                                 .width = 4,
                                 .has_window_left = true,
                                 .causal = true,
                                 .window_left = 20,
                                 .threads = 1};
        add_plain_tensors(scene, &call);
        const lowtri_gradients gradients = plain_gradients(&call);
        const struct gradient_values whole = differentiate(&call, &gradients);
        assert_right_gradients(&call, &gradients, whole);
        lowtri_plan *plan = backward_plan(&call, &gradients, 2);
        assert_true(lowtri_plan_phases(plan) >= 4);
        for (enum host host = REVERSED; host <= THREADED; host += THREADED - REVERSED) {
            run_phases(plan, host, 2);
            assert_same_gradients(whole, take_gradients(scene, &call, &gradients));
        }
    }
}

/* Their sums are over 8 MiB, and lie in dK and dV unless one of those is too narrow for them. */
TEST(the_keys_of_a_large_head_give_the_same_bits) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 3,
                             .kv_heads = 1,
                             .queries = 250,
                             .keys = 66000,
                             .width = 2,
                             .causal = true,
                             .has_window_left = true,
                             .window_left = 100,
                             .threads = 1};
    add_plain_tensors(scene, &call);
    lowtri_gradients gradients = plain_gradients(&call);
    for (int turn = 0; turn < 2; turn++) {
        const struct gradient_values whole = differentiate(&call, &gradients);
        lowtri_plan *plan = backward_plan(&call, &gradients, 2);
        assert_true(lowtri_plan_phases(plan) >= 4);
        run_phases(plan, THREADED, 2);
        assert_same_gradients(whole, take_gradients(scene, &call, &gradients));
        gradients.d_v = plain_tensor(scene, LOWTRI_BF16, key_shape(&call, call.width));
    }
}

TEST(memory_follows_the_workers_and_tasks_are_many) {
    enum { QUERIES = 256, KEYS = 16384, WIDTH = 128, HEADS = 32 };
    const int64_t row_floats = (int64_t)HEADS * QUERIES * WIDTH, key_floats = (int64_t)KEYS * WIDTH;
    float *memory = sparse(scene, (3 * row_floats + 4 * key_floats) * (int64_t)sizeof(float));
    float *keys = memory + 3 * row_floats;
    const lowtri_attention call = {.size = sizeof call,
                                   .batch = 1,
                                   .heads = HEADS,
                                   .kv_heads = 1,
                                   .queries = QUERIES,
                                   .keys = KEYS,
                                   .width = WIDTH,
                                   .q.data = memory,
                                   .out.data = memory + row_floats,
                                   .lse = keys + key_floats,
                                   .k.data = keys,
                                   .v.data = keys};
    const lowtri_gradients gradients = {.size = sizeof gradients,
                                        .d_out = call.q,
                                        .d_q.data = memory + 2 * row_floats,
                                        .d_k.data = keys + 2 * key_floats,
                                        .d_v.data = keys + 3 * key_floats};
    const size_t sums = 2 * key_floats * sizeof(float);
    for (int64_t workers = 1; workers <= 8; workers *= 2)
        assert_in_range(backward_bytes(&call, &gradients, workers), workers * sums,
                        workers * (sums + sums / 8));
    assert_int_equal(lowtri_plan_tasks(backward_plan(&call, &gradients, 64), 0), 64);
}

static void check_spoiled_rows(void) {
    check_a_spoiled_row(random_training_call(SMALL_WORK));
}

TEST(nan_reaches_the_gradients_that_it_must_and_no_bit_of_the_others) {
    for_random_cases(80, check_spoiled_rows);
}

/* The LSE is then the bias itself, and says nothing of how many keys there are. */
TEST(a_row_whose_scores_are_lost_in_its_bias_weighs_its_keys_alike) {
    enum { KEYS = 150 };
    const float biases[] = {-1e9f, -3.4028234e38f, 1e30f};
    for (int64_t i = 0; i < COUNT(biases); i++) {
        lowtri_attention call = {
            .size = sizeof call, .batch = 1, .heads = 1, .queries = 1, .keys = KEYS, .width = 8};
        call.bias = (lowtri_tensor){.data = &biases[i], .layout = LOWTRI_STRIDED};
        add_plain_tensors(scene, &call);
        const lowtri_gradients gradients = plain_gradients(&call);
        const struct gradient_values result = differentiate(&call, &gradients);
        for (int64_t at = 0; at < KEYS * call.width; at++)
            assert_near(result.values[D_V][at], ((const float *)call.q.data)[at % 8] / KEYS, 1e-8);
    }
}

TEST(a_sink_that_is_lost_in_the_same_bias_has_the_weight_of_one_key) {
    enum { KEYS = 50 };
    for (lowtri_type type = LOWTRI_F32; type <= LOWTRI_BF16; type++) {
        lowtri_attention call = {.size = sizeof call,
                                 .batch = 1,
                                 .heads = 1,
                                 .queries = 1,
                                 .keys = KEYS,
                                 .width = 8,
                                 .q.type = type,
                                 .out.type = type,
                                 .sinks = FLOATS(-1e9f)};
        call.bias = (lowtri_tensor){.data = call.sinks, .layout = LOWTRI_STRIDED};
        add_plain_tensors(scene, &call);
        for (int at = 0; at < KEYS * 8; at++) ((float *)call.v.data)[at] = 1;
        const lowtri_gradients gradients = {.size = sizeof gradients,
                                            .d_out.data = FLOATS(1, 1, 1, 1, 1, 1, 1, 1),
                                            .d_sinks = FLOATS(7)};
        assert_near(differentiate(&call, &gradients).values[D_SINKS][0],
                    -8.0 * KEYS / (KEYS + 1) / (KEYS + 1), 1e-6);
    }
}

/* Both rows have an output of zero, and the sink for their LSE. */
TEST(nan_in_d_out_reaches_the_sink_only_from_a_row_that_sees_a_key) {
    for (int sees = 0; sees < 2; sees++) {
        lowtri_attention call = {
            .size = sizeof call, .batch = 1, .heads = 1, .queries = 1, .keys = 1, .width = 8};
        call.bias =
            (lowtri_tensor){.data = FLOATS(sees ? -1e4f : -INFINITY), .layout = LOWTRI_STRIDED};
        call.sinks = FLOATS(1);
        add_plain_tensors(scene, &call);
        const lowtri_gradients gradients = {.size = sizeof gradients,
                                            .d_out.data = FLOATS(NAN, 0, 0, 0, 0, 0, 0, 0),
                                            .d_sinks = FLOATS(7)};
        assert_near(differentiate(&call, &gradients).values[D_SINKS][0], sees ? NAN : 0, 0);
    }
}

static lowtri_attention causal_call(int64_t tokens) {
    return (lowtri_attention){.size = sizeof(lowtri_attention),
                              .batch = 1,
                              .heads = 2,
                              .kv_heads = 1,
                              .queries = tokens,
                              .keys = tokens,
                              .width = 8,
                              .causal = true};
}

TEST(it_skips_what_the_rules_hide) {
    enum { TOKENS = 2048, SPAN = 256 };
    int32_t *documents = NEW(scene, int32_t, TOKENS);
    for (int32_t token = 0; token < TOKENS; token++) documents[token] = token / (SPAN + 9) * 5 % 8;
    bool *band = NEW(scene, bool, TOKENS *TOKENS);
    for (int64_t i = 0; i < TOKENS * TOKENS; i++) band[i] = i / TOKENS - i % TOKENS < SPAN;

    lowtri_attention calls[4] = {causal_call(TOKENS)};
    add_plain_tensors(scene, calls);
    calls[1] = calls[2] = calls[3] = calls[0];
    calls[1].has_window_left = true, calls[1].window_left = SPAN;
    calls[2].q_segments = calls[2].key_segments = documents;
    calls[3].visible = (lowtri_tensor){band, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, TOKENS, 1};
    for (int64_t i = 0; i < COUNT(calls); i++) {
        const lowtri_gradients gradients = plain_gradients(&calls[i]);
        const int64_t allowed = counts_of(calls[i]).allowed_pairs;
        differentiate(&calls[i], &gradients);
        assert_in_range(trace.kernels.backward_pairs[ENGINE_F32], allowed, allowed * 3 / 2);
        attend(&calls[i]);
        assert_in_range(traced_pairs(), allowed, allowed * 3 / 2);
        if (i == 2) assert_in_range(trace.kernels.classified_tiles, 1, 5 * trace.kernels.tiles);
    }
}

TEST(an_empty_batch_gives_a_shared_bias_no_gradient) {
    float bias[2][3][3] = {{{0}}}, d_bias[2][3][3];
    for (int i = 0; i < 18; i++) d_bias[i / 9][i / 3 % 3][i % 3] = 7;
    lowtri_attention call = causal_call(3);
    call.batch = 0;
    call.bias = (lowtri_tensor){bias, LOWTRI_F32, LOWTRI_STRIDED, 0, 36, 12, 4};
    lowtri_gradients gradients = {.size = sizeof gradients, .d_bias = call.bias};
    gradients.d_bias.data = d_bias;
    assert_ok(lowtri_backward(context, &call, &gradients, &error));
    for (int i = 0; i < 18; i++) assert_true(d_bias[i / 9][i / 3 % 3][i % 3] == 0);
}

static size_t plan_bytes(int64_t tokens, lowtri_type type) {
    lowtri_attention call = causal_call(tokens);
    call.out.type = type;
    lowtri_gradients gradients = {.size = sizeof gradients};
    enum { TENSORS = 8 };
    lowtri_tensor *const tensors[TENSORS] = {&call.q,        &call.k,          &call.v,
                                             &call.out,      &gradients.d_out, &gradients.d_q,
                                             &gradients.d_k, &gradients.d_v};
    for (int64_t i = 0; i < TENSORS; i++) tensors[i]->data = sparse(scene, tokens * 64);
    call.lse = sparse(scene, tokens * 8);
    size_t bytes = 0;
    assert_ok(lowtri_backward_plan_size(context, &call, &gradients, 2, &bytes, &error));
    return bytes;
}

TEST(its_memory_is_linear_in_the_length) {
    for (lowtri_type type = LOWTRI_F32; type <= LOWTRI_BF16; type++)
        assert_in_range(plan_bytes(1 << 20, type), 1, 64 * plan_bytes(1 << 14, type));
}

struct passes {
    lowtri_attention forward;
    lowtri_gradients gradients;
};

static lowtri_status try_backward(const struct passes *call) {
    return lowtri_backward(context, &call->forward, &call->gradients, &error);
}

#define BAD(words, ...) REFUSES_CHANGE(try_backward, valid, words, __VA_ARGS__)

TEST(a_bad_call_is_refused_before_anything_is_written) {
    struct passes valid = {causal_call(4), {0}};
    valid.forward.width = 32;
    add_plain_tensors(scene, &valid.forward);
    valid.gradients = plain_gradients(&valid.forward);
    assert_ok(lowtri_attend(context, &valid.forward, &error));
    REFUSES("gradients is NULL", lowtri_backward(context, &valid.forward, NULL, &error));
    BAD("gradients.size", call.gradients.size = 0);
    BAD("lse is NULL", call.forward.lse = NULL);
    BAD("out.data", call.forward.out.data = NULL);
    BAD("k.type", call.forward.k.type = LOWTRI_Q8_0);
    BAD("v.type", call.forward.v.type = LOWTRI_FP8);
    BAD("paged", call.forward.pages = (lowtri_pages){INTS(0), 0, 4, 1});
    BAD("d_out.data", call.gradients.d_out.data = NULL);
    BAD("d_k.type", call.gradients.d_k.type = LOWTRI_Q4_0);
    BAD("d_bias is set without bias", call.gradients.d_bias = call.gradients.d_q);
    BAD("d_sinks is set without sinks", call.gradients.d_sinks = FLOATS(0, 0));
    BAD("overlap", call.gradients.d_v = call.gradients.d_k);
    BAD("overlap", call.gradients.d_q = call.forward.out);
    BAD("overlap", call.gradients.d_q.layout = LOWTRI_STRIDED,
        call.gradients.d_q.element_stride = 4);
    BAD("dropout", call.forward.dropout = 1.5f);
    BAD("dropout", call.forward.dropout = NAN);
    BAD("key_segments", call.forward.q_segments = INTS(0, 0, 0, 0));
    assert_true(is_blank(scene, valid.gradients.d_q.data) &&
                is_blank(scene, valid.gradients.d_k.data));
    assert_ok(try_backward(&valid));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(any_call_matches_float64),
        CASE(rows_cut_into_parts_match_float64),
        CASE(the_bits_are_the_same_on_any_threads_level_and_tiling),
        CASE(a_head_that_outlasts_a_round_gives_the_same_bits),
        CASE(the_keys_of_a_large_head_give_the_same_bits),
        CASE(memory_follows_the_workers_and_tasks_are_many),
        CASE(strips_that_are_shortened_to_fit_give_the_same_bits),
        CASE(nan_reaches_the_gradients_that_it_must_and_no_bit_of_the_others),
        CASE(a_row_whose_scores_are_lost_in_its_bias_weighs_its_keys_alike),
        CASE(a_sink_that_is_lost_in_the_same_bias_has_the_weight_of_one_key),
        CASE(nan_in_d_out_reaches_the_sink_only_from_a_row_that_sees_a_key),
        CASE(it_skips_what_the_rules_hide),
        CASE(an_empty_batch_gives_a_shared_bias_no_gradient),
        CASE(its_memory_is_linear_in_the_length),
        CASE(a_bad_call_is_refused_before_anything_is_written),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
