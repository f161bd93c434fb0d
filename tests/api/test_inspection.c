/* The weights of chosen rows, and the counts of pairs and tiles. */
#include <math.h>

#include "dispatch/api/context.h"
#include "tests/api/harness.h"

static void assert_weights(const lowtri_attention *call, lowtri_row row, const float *weights,
                           const struct expected_row *expected) {
    const struct sequence sequence = sequence_of(call, row.sequence);
    const double tolerance = 4 * error_bound(call, LOWTRI_F32) * bound_growth(expected);
    double total = call->sinks ? exp(call->sinks[row.head] - expected->lse) : 0;
    for (int64_t column = 0; column < call->keys; column++) {
        if (is_visible(call, &sequence, row.head, row.query, column))
            assert_near(weights[column], expected->weights[column], tolerance);
        else
            assert_near(weights[column], 0, 0);
        total += weights[column];
    }
    assert_near(total, expected->visible_keys || call->sinks, tolerance);
}

static void check_weights(void) {
    const lowtri_attention call = random_call(scene, SMALL_WORK / 2);
    lowtri_row rows[5];
    int64_t count = 0;
    for (int64_t i = 0; i < COUNT(rows); i++) {
        const struct sequence sequence = sequence_of(&call, choose(scene, 0, call.batch - 1));
        if (!sequence.queries) continue;
        rows[count] = (lowtri_row){sequence.index, choose(scene, 0, call.heads - 1), 0};
        rows[count++].query = choose(scene, 0, sequence.queries - 1);
    }
    lowtri_attention without_values = call;
    without_values.v = without_values.out = (lowtri_tensor){0};
    float *weights = NEW(scene, float, count *call.keys);
    assert_ok(lowtri_weights(context, &without_values, rows, count, weights, &error));
    assert_true(!call.lse || is_blank(scene, call.lse));

    const struct expected_row *expected = reference(scene, &call);
    for (int64_t i = 0; i < count; i++)
        assert_weights(&call, rows[i], weights + i * call.keys,
                       &expected[first_row(&call, rows[i].sequence) + rows[i].query * call.heads +
                                 rows[i].head]);
}

TEST(weights_match_and_sum_to_one_or_are_zero) {
    for_random_cases(80, check_weights);
}

static void check_counts(void) {
    const lowtri_attention call = random_call(scene, SMALL_WORK);
    const lowtri_attention skipping = without_sentinels(call);
    int64_t pairs = 0, allowed = 0, needed = 0;
    for (int64_t index = 0; index < call.batch; index++) {
        const struct sequence sequence = sequence_of(&call, index);
        pairs += call.heads * sequence.queries * sequence.keys;
        for (int64_t row = 0; row < call.heads * sequence.queries; row++)
            for (int64_t column = 0; column < sequence.keys; column++) {
                const int64_t head = row % call.heads, query = row / call.heads;
                allowed += is_visible(&call, &sequence, head, query, column);
                needed += is_visible(&skipping, &sequence, head, query, column);
            }
    }
    const lowtri_counts counts = counts_of(call);
    assert_int_equal(counts.allowed_pairs, allowed);
    assert_int_equal(counts.forbidden_pairs, pairs - allowed);
    assert_in_range(counts.computed_pairs, needed, pairs);
    assert_in_range(counts.computed_tiles, allowed > 0, counts.computed_pairs);
    assert_in_range(counts.skipped_tiles, 0, pairs - counts.computed_pairs);
}

TEST(counts_match) {
    for_random_cases(80, check_counts);
}

static lowtri_attention causal_square(int64_t tokens) {
    return (lowtri_attention){.size = sizeof(lowtri_attention),
                              .batch = 1,
                              .heads = 1,
                              .queries = tokens,
                              .keys = tokens,
                              .width = 64,
                              .causal = true};
}

TEST(six_causal_tokens_have_21_pairs) {
    const lowtri_counts counts = counts_of(causal_square(6));
    assert_int_equal(counts.allowed_pairs, 21);
    assert_int_equal(counts.forbidden_pairs, 15);
}

TEST(hidden_tiles_are_skipped_however_the_mask_is_given) {
    enum { TOKENS = 2048 };
    const lowtri_attention causal = causal_square(TOKENS);
    const lowtri_counts counts = counts_of(causal);
    assert_true(counts.computed_pairs < TOKENS * TOKENS * 0.55 && counts.skipped_tiles > 0);

    /* Each row starts one byte earlier in a run of ones followed by zeros. */
    uint8_t *steps = sparse(scene, 2 * TOKENS - 1);
    for (int i = 0; i < TOKENS; i++) steps[i] = true;
    lowtri_attention dense = causal;
    dense.causal = false;
    dense.visible = (lowtri_tensor){steps + TOKENS - 1, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, -1, 1};
    assert_int_equal(counts_of(dense).allowed_pairs, counts.allowed_pairs);
    assert_int_equal(counts_of(dense).computed_tiles, counts.computed_tiles);

    struct tiling baseline = random_tiling(scene, lowtri_context_kernels(context));
    baseline.computes_hidden = true;
    force_tiling(baseline);
    assert_int_equal(counts_of(causal).computed_pairs, TOKENS * TOKENS);
}

TEST(a_window_costs_in_proportion_to_length) {
    lowtri_attention call = causal_square(4096);
    call.has_window_left = true;
    call.window_left = 127;
    const int64_t short_cost = counts_of(call).computed_pairs;
    call.queries = call.keys = INT64_C(4) * 4096;
    assert_true(counts_of(call).computed_pairs < 4.2 * (double)short_cost);
}

TEST(a_bad_row_is_refused) {
    lowtri_attention call = causal_square(6);
    add_plain_tensors(scene, &call);
    float *weights = NEW(scene, float, 2 * call.keys);
    const lowtri_row bad[] = {{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, 0, 6}, {0, 0, -1}};
    for (int64_t i = 0; i < COUNT(bad); i++) {
        const lowtri_row rows[] = {{0, 0, 0}, bad[i]};
        REFUSES("rows[1]", lowtri_weights(context, &call, rows, 2, weights, &error));
    }
    const lowtri_row first = {0};
    REFUSES("row_count", lowtri_weights(context, &call, &first, -1, weights, &error));
    REFUSES("rows", lowtri_weights(context, &call, NULL, 1, weights, &error));
    REFUSES("weights", lowtri_weights(context, &call, &first, 1, NULL, &error));
    REFUSES("overlap", lowtri_weights(context, &call, &first, 1, (float *)call.k.data, &error));
    REFUSES("counts", lowtri_count(context, &call, NULL, &error));
    assert_true(is_blank(scene, weights));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(weights_match_and_sum_to_one_or_are_zero),
        CASE(counts_match),
        CASE(six_causal_tokens_have_21_pairs),
        CASE(hidden_tiles_are_skipped_however_the_mask_is_given),
        CASE(a_window_costs_in_proportion_to_length),
        CASE(a_bad_row_is_refused),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
