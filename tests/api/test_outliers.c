/* Inputs as trained models have them: outlier channels, shared offsets and attention sinks. Large
 * terms cancel there, so errors are measured against the results themselves and not their terms. */
#include <math.h>

#include "dispatch/api/context.h"
#include "tests/api/both_passes.h"

enum { TOKENS = 200, ODD_ONE = 70 /* a query or a key */ };
enum input { Q, K, V, D_OUT, INPUTS };

struct passes {
    lowtri_attention call;
    lowtri_gradients gradients;
};

static struct passes passes_of(lowtri_type type, lowtri_type cache, int64_t queries,
                               int64_t width) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = queries,
                             .keys = TOKENS,
                             .width = width,
                             .causal = true,
                             .q.type = type,
                             .k.type = cache,
                             .v.type = cache,
                             .out.type = type};
    add_plain_tensors(scene, &call);
    lowtri_attention other = call;
    add_plain_tensors(scene, &other);
    struct passes passes = {call, plain_gradients(&call)};
    passes.gradients.d_out = other.q;
    return passes;
}

static int64_t tokens_in(const struct passes *passes, enum input input) {
    return input == K || input == V ? passes->call.keys : passes->call.queries;
}

static struct line row_of(const struct passes *passes, enum input input, int64_t token) {
    const lowtri_attention *call = &passes->call;
    const lowtri_tensor tensors[] = {call->q, call->k, call->v, passes->gradients.d_out};
    return line_at(tensors[input], (struct shape){1, 1, tokens_in(passes, input), call->width}, 0,
                   0, token);
}

static void change_element(const struct passes *passes, enum input input, int64_t token,
                           int64_t channel, double factor, double addend) {
    const struct line line = row_of(passes, input, token);
    float row[LOWTRI_MAX_WIDTH];
    for (int64_t i = 0; i < passes->call.width; i++)
        row[i] = (float)(i == channel ? load(line, i) * factor + addend : load(line, i));
    store(line, row, passes->call.width);
}

static void change_channel(const struct passes *passes, enum input input, int64_t channel,
                           double factor, double addend) {
    for (int64_t token = 0; token < tokens_in(passes, input); token++)
        change_element(passes, input, token, channel, factor, addend);
}

/* ---- Patterns. Each leaves the scores near their size. ---- */

static void trade(const struct passes *passes, enum input large, enum input small, int64_t channel,
                  double factor) {
    change_channel(passes, large, channel, factor, 0);
    change_channel(passes, small, channel, 1 / factor, 0);
}

static void outlier_in_keys(const struct passes *passes, double size) {
    trade(passes, K, Q, 3, size);
}

static void outliers_in_keys_and_queries(const struct passes *passes, double size) {
    trade(passes, K, Q, 3, size);
    trade(passes, Q, K, 4, size);
}

static void outliers_in_every_input(const struct passes *passes, double size) {
    outliers_in_keys_and_queries(passes, size);
    trade(passes, V, D_OUT, 5, size);
    trade(passes, D_OUT, V, 40, size);
}

static void offset_in_one_channel_of_keys(const struct passes *passes, double size) {
    change_channel(passes, K, 3, 1, size);
    change_channel(passes, Q, 3, 1 / size, 0);
}

static void (*const outlier_patterns[])(const struct passes *, double) = {
    outlier_in_keys, outliers_in_keys_and_queries, outliers_in_every_input,
    offset_in_one_channel_of_keys};

/* The softmax cancels it. */
static void offset_in_keys(const struct passes *passes) {
    for (int64_t channel = 0; channel < passes->call.width; channel++) {
        change_channel(passes, K, channel, 1, 30 * random_normal(scene));
        change_channel(passes, V, channel, 1, random_normal(scene));
    }
}

/* The first key has a score near 12 for every query. */
static void first_key_as_a_sink(const struct passes *passes) {
    change_channel(passes, Q, 0, 0.1, 4);
    change_channel(passes, K, 0, 0.1, 0);
    change_element(passes, K, 0, 0, 1, 3 * sqrt((double)passes->call.width));
}

/* ---- Errors ---- */

static double relative_error(const double *values, const double *exact, int64_t count) {
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        errors += pow(values[i] - exact[i], 2);
        squares += pow(exact[i], 2);
    }
    return sqrt(errors / squares);
}

static double gradient_error(struct gradient_values result, struct gradient_values exact,
                             enum gradient which) {
    return relative_error(result.values[which], exact.values[which],
                          entry_count(exact.shapes[which]));
}

static double output_error(struct result result, const struct expected_row *exact) {
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < result.rows * result.width; i++) {
        const double wanted = exact[i / result.width].out[i % result.width];
        errors += pow(result.out[i] - wanted, 2);
        squares += wanted * wanted;
    }
    return sqrt(errors / squares);
}

static void assert_at_most(double found, double bound) {
    if (!(found <= bound)) FAIL("an error of %.3g is over %.3g", found, bound);
}

static int64_t rescored_pairs(void) {
    return trace.kernels.rescored_pairs[ENGINE_F32] + trace.kernels.rescored_pairs[ENGINE_INT16];
}

/* ---- half ---- */

static struct passes passes_in_int16(int64_t width) {
    if (!prefills_in(lowtri_context_kernels(context), ENGINE_INT16)) skip();
    force_algorithm(ALGORITHM_PREFILL);
    force_engine(ENGINE_INT16);
    struct passes passes = passes_of(LOWTRI_F32, LOWTRI_F32, TOKENS, width);
    passes.call.precision = LOWTRI_PRECISION_HALF;
    return passes;
}

static void round_inputs_to_f16(const struct passes *passes) {
    for (enum input input = Q; input < INPUTS; input++) {
        float *floats = (float *)row_of(passes, input, 0).data;
        for (int64_t i = 0; i < TOKENS * passes->call.width; i++)
            floats[i] = (float)rounded(LOWTRI_F16, floats[i]);
    }
}

static void check_half_against_f16(struct passes passes) {
    const struct expected_row *exact = reference(scene, &passes.call);
    const struct gradient_values exact_gradients =
        reference_gradients(scene, &passes.call, &passes.gradients);
    const double half_error = output_error(attend(&passes.call), exact);
    assert_int_equal(trace.kernels.pairs[ALGORITHM_PREFILL][ENGINE_INT16], traced_pairs());
    const struct gradient_values half = differentiate(&passes.call, &passes.gradients);
    assert_int_equal(trace.kernels.backward_pairs[ENGINE_F32], 0);

    round_inputs_to_f16(&passes);
    passes.call.precision = LOWTRI_PRECISION_F32;
    const struct gradient_values f16 = reference_gradients(scene, &passes.call, &passes.gradients);
    assert_at_most(half_error, output_error(attend(&passes.call), exact));
    for (enum gradient which = D_Q; which <= D_V; which++)
        assert_at_most(gradient_error(half, exact_gradients, which),
                       gradient_error(f16, exact_gradients, which));
}

TEST(half_loses_no_more_to_outlier_channels_than_f16_inputs_do) {
    static const double sizes[] = {3, 10, 20, 30, 100, 1000};
    for (int64_t pattern = 0; pattern < COUNT(outlier_patterns); pattern++) {
        for (int64_t i = 0; i < COUNT(sizes); i++) {
            const struct passes passes = passes_in_int16(i % 2 ? 128 : 64);
            outlier_patterns[pattern](&passes, sizes[i]);
            check_half_against_f16(passes);
        }
    }
}

TEST(half_loses_no_more_to_a_sink_or_an_offset_than_f16_inputs_do) {
    struct passes passes = passes_in_int16(64);
    offset_in_keys(&passes);
    check_half_against_f16(passes);
    passes = passes_in_int16(64);
    first_key_as_a_sink(&passes);
    check_half_against_f16(passes);
}

/* As the documented bound counts it, which is row by row too. */
TEST(another_outlier_channel_in_each_input_leaves_gradients_within_their_bound) {
    const struct passes passes = passes_in_int16(64);
    for (enum input input = Q; input < INPUTS; input++)
        change_channel(&passes, input, 7 * (int64_t)input, 30, 0);
    assert_right_gradients(&passes.call, &passes.gradients,
                           differentiate(&passes.call, &passes.gradients));
}

TEST(unit_normal_inputs_stay_in_int16) {
    for (int64_t width = 64; width <= 128; width *= 2) {
        const struct passes passes = passes_in_int16(width);
        attend(&passes.call);
        assert_int_equal(rescored_pairs(), 0);
        differentiate(&passes.call, &passes.gradients);
        assert_int_equal(rescored_pairs(), 0);
    }
}

/* ---- fast ---- */

static struct passes fast_passes(lowtri_type cache, int64_t queries, int64_t width) {
    struct passes passes = passes_of(LOWTRI_F32, cache, queries, width);
    passes.call.precision = LOWTRI_PRECISION_FAST;
    return passes;
}

static void check_fast(const lowtri_attention *call) {
    const struct expected_row *exact = reference(scene, call);
    for (enum engine_id engine = ENGINE_INT16; engine < ENGINE_COUNT; engine++) {
        force_engine(engine);
        FOR_EACH_FORCED_ALGORITHM(algorithm)
        assert_at_most(output_error(attend(call), exact), 1e-2);
    }
}

TEST(fast_keeps_its_bound_on_outlier_channels_and_offsets) {
    static const lowtri_type caches[] = {LOWTRI_Q8_0, LOWTRI_Q4_0, LOWTRI_F16};
    static const double sizes[] = {3, 10, 30, 100, 1000};
    for (int64_t i = 0; i < COUNT(caches); i++) {
        for (int64_t j = 0; j < COUNT(outlier_patterns) * COUNT(sizes); j++) {
            const struct passes passes = fast_passes(caches[i], 24, 64);
            outlier_patterns[j / COUNT(sizes)](&passes, sizes[j % COUNT(sizes)]);
            check_fast(&passes.call);
        }
        const struct passes passes = fast_passes(caches[i], 24, 64);
        offset_in_keys(&passes);
        check_fast(&passes.call);
    }
}

TEST(a_stream_of_blocks_takes_large_outliers_in_integers_and_huge_ones_in_f32) {
    if (!lowtri_context_kernels(context)->stream_engines[STREAM_INT8]) skip();
    force_algorithm(ALGORITHM_DECODE);
    force_engine(ENGINE_INT8);
    for (int size = 10; size <= 1000; size *= 100) {
        const struct passes passes = fast_passes(LOWTRI_Q8_0, 4, 128);
        outliers_in_keys_and_queries(&passes, size);
        assert_matches_reference(&passes.call);
        assert_true(trace.kernels.pairs[ALGORITHM_DECODE][ENGINE_INT8] > 0);
        assert_int_equal(trace.kernels.pairs[ALGORITHM_DECODE][ENGINE_F32] > 0, size == 1000);
    }
}

TEST(int8_and_bf16_hand_rows_to_int16_if_that_is_fine_enough) {
    const struct kernel_set *kernels = lowtri_context_kernels(context);
    if (!prefills_in(kernels, ENGINE_INT8)) skip();
    const enum engine_id finer = prefills_in(kernels, ENGINE_INT16) ? ENGINE_INT16 : ENGINE_F32;
    force_algorithm(ALGORITHM_PREFILL);
    for (enum engine_id engine = ENGINE_BF16; engine <= ENGINE_INT8; engine++) {
        if (!prefills_in(kernels, engine)) continue;
        force_engine(engine);
        const struct passes passes = fast_passes(LOWTRI_Q8_0, TOKENS, 128);
        assert_matches_reference(&passes.call);
        assert_in_range(rescored_pairs(), 0, traced_pairs() / 100);
        change_channel(&passes, K, 3, 1, 20);
        change_channel(&passes, Q, 3, 0, 4);
        assert_matches_reference(&passes.call);
        assert_true(rescored_pairs() > traced_pairs() / 2);
        assert_int_equal(trace.kernels.rescored_pairs[finer], rescored_pairs());
    }
}

/* ---- Both ---- */

static void check_neighbours_of_outliers(lowtri_type cache) {
    const struct passes passes = fast_passes(cache, TOKENS, 64);
    const lowtri_attention *call = &passes.call;
    outliers_in_keys_and_queries(&passes, 6); /* some rows are then rescored, and some not */
    const struct result clean = attend(call);
    change_element(&passes, K, ODD_ONE, 9, 0, 3000);
    change_element(&passes, Q, 0, 9, 0, 3000);
    assert_same_bits(call, rows_of(clean, 1, ODD_ONE - 1), rows_of(attend(call), 1, ODD_ONE - 1));
}

TEST(an_outlier_in_another_query_or_a_hidden_key_changes_no_bit) {
    for (enum engine_id engine = ENGINE_INT16; engine < ENGINE_COUNT; engine++) {
        force_engine(engine);
        FOR_EACH_FORCED_ALGORITHM(algorithm) check_neighbours_of_outliers(LOWTRI_Q8_0);
    }
}

/* ---- Gradients of f16 and bf16 ---- */

/* They are written in f32 here, and must be finer than f16's own rounding, however much cancels. */
static void assert_finer_than_f16(const struct passes *passes) {
    const struct gradient_values exact =
        reference_gradients(scene, &passes->call, &passes->gradients);
    const struct gradient_values found = differentiate(&passes->call, &passes->gradients);
    for (enum gradient which = 0; which < GRADIENTS; which++) {
        if (exact.values[which]) assert_at_most(gradient_error(found, exact, which), 3e-5);
    }
}

static void add_learned_bias_and_sink(struct passes *passes) {
    const struct shape pairs = mask_shape(&passes->call);
    passes->call.bias = (lowtri_tensor){.data = sparse(scene, 4 * entry_count(pairs))};
    passes->call.sinks = FLOATS(2);
    passes->gradients.d_bias = plain_tensor(scene, LOWTRI_F32, pairs);
    passes->gradients.d_sinks = FLOATS(0);
}

TEST(narrow_gradients_lose_nothing_to_the_rounding_of_the_output) {
    for (lowtri_type type = LOWTRI_F16; type <= LOWTRI_BF16; type++) {
        for (int variant = 0; variant < 8; variant++) {
            struct passes passes = passes_of(type, type, TOKENS, 32);
            (variant % 2 ? offset_in_keys : first_key_as_a_sink)(&passes);
            if (variant / 2 == 1) add_learned_bias_and_sink(&passes);
            if (variant / 2 == 2) passes.call.dropout = 0.2F, passes.call.dropout_seed = 1;
            if (variant / 2 == 3) passes.call.softcap = 300;
            assert_finer_than_f16(&passes);
            const bool takes_bf16 = type == LOWTRI_BF16 && passes.call.dropout == 0 &&
                                    prefills_in(lowtri_context_kernels(context), ENGINE_BF16);
            assert_int_equal(trace.kernels.backward_pairs[ENGINE_BF16] > 0, takes_bf16);
        }
    }
}

/* Ring attention gives each part of the keys the output and LSE of them all. */
TEST(the_gradients_of_parts_of_the_keys_add_up) {
    struct passes passes = passes_of(LOWTRI_F16, LOWTRI_F16, TOKENS, 32);
    const struct gradient_values whole = differentiate(&passes.call, &passes.gradients);
    lowtri_attention first = passes.call, second = passes.call;
    first.key_ends = second.key_starts = INTS(ODD_ONE);
    struct gradient_values sums = run_backward(&first, &passes.gradients);
    const struct gradient_values rest = run_backward(&second, &passes.gradients);
    for (enum gradient which = D_Q; which <= D_V; which++) {
        for (int64_t i = 0; i < entry_count(sums.shapes[which]); i++)
            sums.values[which][i] += rest.values[which][i];
        assert_at_most(gradient_error(sums, whole, which), 5e-4);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(half_loses_no_more_to_outlier_channels_than_f16_inputs_do),
        CASE(half_loses_no_more_to_a_sink_or_an_offset_than_f16_inputs_do),
        CASE(another_outlier_channel_in_each_input_leaves_gradients_within_their_bound),
        CASE(unit_normal_inputs_stay_in_int16),
        CASE(fast_keeps_its_bound_on_outlier_channels_and_offsets),
        CASE(a_stream_of_blocks_takes_large_outliers_in_integers_and_huge_ones_in_f32),
        CASE(int8_and_bf16_hand_rows_to_int16_if_that_is_fine_enough),
        CASE(an_outlier_in_another_query_or_a_hidden_key_changes_no_bit),
        CASE(narrow_gradients_lose_nothing_to_the_rounding_of_the_output),
        CASE(the_gradients_of_parts_of_the_keys_add_up),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
