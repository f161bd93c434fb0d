/* Finite masks: a key with no weight is skipped, and one that could have any is not. */
#include <float.h>
#include <math.h>

#include "tests/api/both_passes.h"
#include "tests/api/runners.h"

enum { TOKENS = 320, WIDTH = 16, WINDOW = 50, PADDED_FROM = 100 };

enum pattern { CAUSAL, WINDOWED, PADDED, PATTERNS };

static const float sentinels[] = {-10000, -1e9F, -FLT_MAX};

static lowtri_attention biased_call(int64_t heads, int64_t queries, int64_t keys) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = heads,
                             .queries = queries,
                             .keys = keys,
                             .width = WIDTH,
                             .threads = 1};
    add_plain_tensors(scene, &call);
    call.bias = (lowtri_tensor){.data = NEW(scene, float, queries *keys),
                                .type = LOWTRI_F32,
                                .layout = LOWTRI_STRIDED,
                                .token_stride = keys * (int64_t)sizeof(float),
                                .element_stride = sizeof(float)};
    force_algorithm(ALGORITHM_PREFILL);
    return call;
}

static float *bias_row(const lowtri_attention *call, int64_t query) {
    return (float *)call->bias.data + query * call->keys;
}

static void write_mask(const lowtri_attention *call, enum pattern pattern, float hidden) {
    for (int64_t query = 0; query < call->queries; query++) {
        for (int64_t key = 0; key < call->keys; key++) {
            const bool shows = pattern == PADDED
                                   ? key < PADDED_FROM
                                   : key <= query && (pattern == CAUSAL || key > query - WINDOW);
            bias_row(call, query)[key] = shows ? 0 : hidden;
        }
    }
}

static void fill_rows(lowtri_tensor tensor, int64_t first, int64_t end, float value) {
    for (int64_t i = first * WIDTH; i < end * WIDTH; i++) ((float *)tensor.data)[i] = value;
}

TEST(a_sentinel_costs_and_gives_what_minus_infinity_does) {
    const lowtri_attention call = biased_call(2, TOKENS, TOKENS);
    const lowtri_gradients gradients = plain_gradients(&call);
    for (enum pattern pattern = 0; pattern < PATTERNS; pattern++) {
        write_mask(&call, pattern, -INFINITY);
        const struct result hidden = attend(&call);
        const int64_t pairs = traced_pairs();
        assert_int_equal(trace.kernels.bounded_heads, 0);
        const struct gradient_values hidden_gradients = differentiate(&call, &gradients);
        const int64_t backward_pairs = trace.kernels.backward_pairs[ENGINE_F32];
        assert_in_range(backward_pairs, 1, 2 * TOKENS * TOKENS * 2 / 3);

        for (int64_t i = 0; i < COUNT(sentinels); i++) {
            write_mask(&call, pattern, sentinels[i]);
            assert_same_bits(&call, hidden, attend(&call));
            assert_int_equal(traced_pairs(), pairs);
            assert_int_equal(trace.kernels.bounded_heads, call.heads);
            assert_same_gradients(hidden_gradients, differentiate(&call, &gradients));
            assert_int_equal(trace.kernels.backward_pairs[ENGINE_F32], backward_pairs);
        }
    }
}

TEST(a_weightless_key_is_counted_as_allowed_and_not_computed) {
    lowtri_attention call = biased_call(1, TOKENS, TOKENS);
    write_mask(&call, PADDED, -1e9F);
    assert_int_equal(counts_of(call).allowed_pairs, TOKENS * TOKENS);
    assert_int_equal(counts_of(call).computed_pairs, TOKENS * PADDED_FROM);
    call.k.data = NULL;
    assert_int_equal(counts_of(call).computed_pairs, TOKENS * TOKENS);
}

TEST(a_bias_that_hides_nothing_takes_no_pass_over_the_keys) {
    const lowtri_attention call = biased_call(1, TOKENS, TOKENS);
    write_mask(&call, CAUSAL, -5000);
    assert_matches_reference(&call);
    assert_int_equal(trace.kernels.bounded_heads, 0);
    assert_int_equal(traced_pairs(), TOKENS * TOKENS);
}

TEST(nan_in_a_skipped_key_reaches_nothing) {
    const lowtri_attention call = biased_call(1, TOKENS, TOKENS);
    const lowtri_gradients gradients = plain_gradients(&call);
    write_mask(&call, PADDED, -10000);
    const struct result clean = attend(&call);
    const struct gradient_values clean_gradients = differentiate(&call, &gradients);
    fill_rows(call.k, PADDED_FROM, TOKENS, NAN);
    fill_rows(call.v, PADDED_FROM, TOKENS, NAN);
    assert_same_bits(&call, clean, attend(&call));
    assert_same_gradients(clean_gradients, differentiate(&call, &gradients));
}

/* An infinite key leaves no bound for its head, and none for the rows that see it. */
TEST(a_key_changes_no_proof_for_the_rows_that_it_is_hidden_from) {
    lowtri_attention call = biased_call(1, TOKENS, TOKENS);
    call.causal = true;
    call.precision = LOWTRI_PRECISION_HALF;
    force_engine(ENGINE_INT16);
    write_mask(&call, WINDOWED, -10000);
    fill_rows(call.v, 0, 1, NAN);
    const struct result clean = rows_of(attend(&call), WINDOW, TOKENS - WINDOW - 1);
    assert_false(isnan(clean.out[0]));
    fill_rows(call.k, TOKENS - 1, TOKENS, INFINITY);
    assert_same_bits(&call, clean, rows_of(attend(&call), WINDOW, TOKENS - WINDOW - 1));
}

/* Causal with left padding: the first rows have anchors in the bias, but see none of them. */
TEST(a_row_of_nothing_but_sentinels_keeps_its_weights) {
    lowtri_attention call = biased_call(2, TOKENS, TOKENS);
    call.causal = true;
    call.bias.token_stride = 0;
    const lowtri_gradients gradients = plain_gradients(&call);
    for (int64_t i = 1; i < COUNT(sentinels); i++) {
        for (int64_t key = 0; key < TOKENS; key++)
            bias_row(&call, 0)[key] = key < PADDED_FROM ? sentinels[i] : 0;
        assert_matches_reference(&call);
        assert_in_range(traced_pairs(), 1, 2 * TOKENS * TOKENS / 2 * 4 / 5);
        assert_right_gradients(&call, &gradients, differentiate(&call, &gradients));
    }
}

/* One key, far behind the diagonal, has a product that lifts it from a low bias to `lead` over the
 * others. Powers of two keep every score exact. */
static void check_the_edge(void) {
    lowtri_attention call = biased_call(1, choose(scene, 32, 100), choose(scene, 200, 300));
    const float product = ldexpf(1, (int)choose(scene, 8, 22));
    const float lead = (float)PICK(scene, 2, 0, -3, -10, -100, -9000, -4000000);
    const bool pushes_anchors_down = one_in(scene, 2);
    const float anchor = (float)PICK(scene, 0, 0, -1000, -1100, 500);
    const float top = pushes_anchors_down ? anchor - product : anchor;
    const int64_t lifted = choose(scene, 0, 63), first_anchor = choose(scene, 128, 199);
    call.has_scale = true;
    call.scale = one_in(scene, 2) ? 1.0F / WIDTH : -1.0F / WIDTH;
    fill_rows(call.q, 0, call.queries, call.scale * WIDTH);
    fill_rows(call.k, 0, call.keys, pushes_anchors_down ? -product : 0);
    fill_rows(call.k, lifted, lifted + 1, product);
    if (one_in(scene, 3)) call.bias_scale = FLOATS(0.25F);
    const float stretch = call.bias_scale ? 4 : 1;
    for (int64_t query = 0; query < call.queries; query++) {
        float *bias = bias_row(&call, query);
        for (int64_t key = 0; key < call.keys; key++)
            bias[key] = key >= first_anchor ? anchor * stretch : -1e9F;
        bias[lifted] = (top + lead - product) * stretch;
    }
    assert_matches_reference(&call);
    if (anchor >= 0) assert_in_range(traced_pairs(), 1, call.queries * (call.keys - 60));
}

TEST(a_key_that_a_huge_product_can_lift_is_computed) {
    for_random_cases(200, check_the_edge);
}

TEST(alibi_can_sink_the_anchors_below_a_sentinel) {
    lowtri_attention call = biased_call(1, 64, 512);
    call.alibi_slopes = FLOATS(64);
    fill_rows(call.q, 0, call.queries, 0);
    for (int64_t query = 0; query < call.queries; query++) {
        for (int64_t key = 0; key < call.keys; key++)
            bias_row(&call, query)[key] = key < 64 ? 0 : -10000;
    }
    assert_matches_reference(&call);
    assert_int_equal(traced_pairs(), call.queries * call.keys);
}

TEST(a_plan_proves_anew_on_each_run) {
    const lowtri_attention call = biased_call(1, TOKENS, TOKENS);
    write_mask(&call, PADDED, -10000);
    lowtri_plan *plan = new_plan(&call, 2);
    run_plan(&call, plan, SERIAL, 2);
    fill_rows(call.q, 0, TOKENS, 1);
    fill_rows(call.k, TOKENS - 1, TOKENS, 4096);
    assert_close(&call, run_plan(&call, plan, REVERSED, 2), reference(scene, &call));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(a_sentinel_costs_and_gives_what_minus_infinity_does),
        CASE(a_weightless_key_is_counted_as_allowed_and_not_computed),
        CASE(a_bias_that_hides_nothing_takes_no_pass_over_the_keys),
        CASE(nan_in_a_skipped_key_reaches_nothing),
        CASE(a_key_changes_no_proof_for_the_rows_that_it_is_hidden_from),
        CASE(a_row_of_nothing_but_sentinels_keeps_its_weights),
        CASE(a_key_that_a_huge_product_can_lift_is_computed),
        CASE(alibi_can_sink_the_anchors_below_a_sentinel),
        CASE(a_plan_proves_anew_on_each_run),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
