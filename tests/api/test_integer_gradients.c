/* The backward pass in int16: random calls, and the inputs that are hardest on it. */
#include <float.h>
#include <math.h>

#include "dispatch/api/context.h"
#include "tests/api/both_passes.h"

enum { TOKENS = 150, WIDTH = 64, ODD_ONE = 70 /* a query or a key */ };

static void need_int16(void) {
    if (!prefills_in(lowtri_context_kernels(context), ENGINE_INT16)) skip();
}

static void force_int16(void) {
    force_algorithm(ALGORITHM_PREFILL);
    force_engine(ENGINE_INT16);
}

static int64_t pairs_in(enum engine_id engine) {
    return trace.kernels.backward_pairs[engine];
}

static void assert_right_in_int16(const lowtri_attention *call, const lowtri_gradients *gradients) {
    force_int16();
    assert_right_gradients(call, gradients, differentiate(call, gradients));
    assert_true(pairs_in(ENGINE_INT16) > 0 && pairs_in(ENGINE_F32) == 0);
}

/* ---- Random calls ---- */

static int64_t random_pairs;

static void for_cases_in_int16(int count, void (*check)(void)) {
    need_int16();
    random_pairs = 0;
    for_random_cases(count, check);
    assert_true(random_pairs > 0);
}

static lowtri_attention random_int16_call(void) {
    lowtri_attention call =
        one_in(scene, 10) ? random_long_call() : random_training_call(SMALL_WORK);
    call.precision = one_in(scene, 4) ? LOWTRI_PRECISION_FAST : LOWTRI_PRECISION_HALF;
    call.dropout = 0;
    call.reproducible = false;
    force_int16();
    return call;
}

static void count_pairs(void) {
    assert_int_equal(pairs_in(ENGINE_F32), 0);
    random_pairs += pairs_in(ENGINE_INT16);
}

static void check_any_call(void) {
    const lowtri_attention call = random_int16_call();
    const lowtri_gradients gradients = random_gradients(scene, &call);
    /* A profile may give the forward pass another engine. */
    assert_right_gradients(
        &call, &gradients,
        (one_in(scene, 3) ? differentiate_from_f32 : differentiate)(&call, &gradients));
    count_pairs();
}

TEST(any_call_matches_float64) {
    for_cases_in_int16(100, check_any_call);
}

static void check_same_bits(void) {
    lowtri_attention call = random_int16_call();
    const lowtri_gradients gradients = random_gradients(scene, &call);
    call.threads = 1;
    const struct gradient_values first = differentiate(&call, &gradients);
    force_tiling(random_tiling(scene, lowtri_context_kernels(context)));
    force_int16();
    call.threads = MOST_THREADS;
    assert_same_gradients(first, run_backward(&call, &gradients));
    count_pairs();
}

TEST(the_bits_are_the_same_on_any_threads_and_tiling) {
    for_cases_in_int16(30, check_same_bits);
}

static void check_spoiled_rows(void) {
    check_a_spoiled_row(random_int16_call());
    count_pairs();
}

TEST(nan_reaches_the_gradients_that_it_must_and_no_bit_of_the_others) {
    for_cases_in_int16(60, check_spoiled_rows);
}

/* ---- Hard inputs ---- */

static lowtri_attention call_of(int64_t tokens, int64_t width) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = tokens,
                             .keys = tokens,
                             .width = width,
                             .causal = true,
                             .precision = LOWTRI_PRECISION_HALF};
    add_plain_tensors(scene, &call);
    return call;
}

static float *floats_of(lowtri_tensor tensor) {
    return (float *)tensor.data;
}

static lowtri_gradients gradients_of(const lowtri_attention *call) {
    lowtri_gradients gradients = plain_gradients(call);
    gradients.d_out = call_of(call->queries, call->width).q;
    return gradients;
}

static void multiply_rows(lowtri_tensor tensor, int64_t first, int64_t step, float factor) {
    for (int64_t row = first; row < TOKENS; row += step)
        for (int column = 0; column < WIDTH; column++)
            floats_of(tensor)[row * WIDTH + column] *= factor;
}

static double distance(struct gradient_values a, struct gradient_values b, enum gradient which) {
    double sum = 0;
    for (int i = 0; i < TOKENS * WIDTH; i++) sum += pow(a.values[which][i] - b.values[which][i], 2);
    return sqrt(sum);
}

TEST(unit_normal_inputs_lose_less_than_they_do_to_f16) {
    need_int16();
    const lowtri_attention call = call_of(TOKENS, WIDTH);
    const lowtri_gradients gradients = gradients_of(&call);
    const struct gradient_values exact = reference_gradients(scene, &call, &gradients);
    force_int16();
    const struct gradient_values in_int16 = differentiate(&call, &gradients);
    assert_int_equal(pairs_in(ENGINE_F32), 0);

    const lowtri_tensor inputs[] = {call.q, call.k, call.v, gradients.d_out};
    for (int i = 0; i < COUNT(inputs) * TOKENS * WIDTH; i++) {
        float *element = floats_of(inputs[i % COUNT(inputs)]) + i / COUNT(inputs);
        *element = (float)rounded(LOWTRI_F16, *element);
    }
    const struct gradient_values from_f16 = reference_gradients(scene, &call, &gradients);
    for (enum gradient which = D_Q; which <= D_V; which++)
        assert_true(distance(in_int16, exact, which) <= distance(from_f16, exact, which));
}

TEST(rows_of_any_size_match) {
    need_int16();
    static const struct {
        float q, k, v, d_out;
    } sizes[] = {
        {1, 1, 1, 1e-22F},         {1, 1, 1, 1e30F},        {1, 1, 1e-22F, 1},
        {1, 1, 1e36F, 1e-30F},     {1, 1, 1e-30F, 1e35F},   {1e-20F, 1e20F, 1, 1},
        {1e20F, 1e-20F, 1e-3F, 1}, {4e-34F, 2.5e33F, 1, 1}, {1e-37F, 1, 1, 1},
    };
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        lowtri_attention call = call_of(TOKENS, WIDTH);
        const lowtri_gradients gradients = gradients_of(&call);
        call.has_scale = true;
        call.scale = i % 2 ? -0.125F : 0.125F;
        multiply_rows(call.q, 0, 1, sizes[i].q);
        multiply_rows(call.k, 0, 1, sizes[i].k);
        multiply_rows(call.v, 0, 1, sizes[i].v);
        multiply_rows(gradients.d_out, 0, 1, sizes[i].d_out);
        assert_right_in_int16(&call, &gradients);
    }
}

/* A loss that ignores some tokens gives them a dO of zero, and the others may be far apart. */
TEST(rows_of_mixed_sizes_and_of_zeros_match) {
    need_int16();
    const lowtri_attention call = call_of(TOKENS, WIDTH);
    const lowtri_gradients gradients = gradients_of(&call);
    multiply_rows(gradients.d_out, 0, 3, 0);
    multiply_rows(gradients.d_out, 1, 7, 1e-18F);
    multiply_rows(gradients.d_out, ODD_ONE, TOKENS, 1e19F);
    multiply_rows(call.q, 2, 5, 0);
    multiply_rows(call.k, 3, 11, 0);
    multiply_rows(call.v, 4, 13, 1e4F);
    assert_right_in_int16(&call, &gradients);
}

TEST(a_wild_key_or_value_changes_no_bit_of_the_queries_before_it) {
    static const float wild[] = {INFINITY, -FLT_MAX, 1e20F};
    const bool has_int16 = prefills_in(lowtri_context_kernels(context), ENGINE_INT16);
    for (enum engine_id engine = ENGINE_F32; engine <= (has_int16 ? ENGINE_INT16 : ENGINE_F32);
         engine++) {
        const lowtri_attention call = call_of(TOKENS, WIDTH);
        const lowtri_gradients gradients = gradients_of(&call);
        force_algorithm(ALGORITHM_PREFILL);
        force_engine(engine);
        const struct gradient_values clean = differentiate_from_f32(&call, &gradients);
        assert_true(pairs_in(engine) > 0);
        for (int64_t i = 0; i < 2 * COUNT(wild); i++) {
            floats_of(i < COUNT(wild) ? call.v : call.k)[ODD_ONE * WIDTH + 5] =
                wild[i % COUNT(wild)];
            assert_memory_equal(differentiate_from_f32(&call, &gradients).values[D_Q],
                                clean.values[D_Q], sizeof(double[ODD_ONE][WIDTH]));
        }
    }
}

/* Equal elements make every product as large as it can be. dLSE keeps dS from cancelling. */
TEST(no_sum_overflows) {
    need_int16();
    static const int64_t widths[] = {1, 2, 3, 128, LOWTRI_MAX_WIDTH};
    for (int64_t i = 0; i < 2 * COUNT(widths); i++) {
        const int64_t tokens = i % 2 ? 8 : TILE_STEP;
        lowtri_attention call = call_of(tokens, widths[i / 2]);
        lowtri_gradients gradients = gradients_of(&call);
        float *d_lse = NEW(scene, float, tokens);
        for (int64_t at = 0; at < tokens * call.width; at++) {
            floats_of(call.q)[at] = floats_of(gradients.d_out)[at] = 0.1F;
            floats_of(call.k)[at] = floats_of(call.v)[at] = i % 4 < 2 ? 0.7F : -0.7F;
            d_lse[at / call.width] = i % 3 ? 100 : -100;
        }
        call.causal = false;
        gradients.d_lse = d_lse;
        assert_right_in_int16(&call, &gradients);
    }
}

/* ---- The choice ---- */

TEST(it_is_taken_where_half_takes_it_forward) {
    need_int16();
    const lowtri_attention half = call_of(3 * (int64_t)TOKENS, WIDTH);
    const lowtri_gradients gradients = gradients_of(&half);
    attend(&half);
    const bool pays = trace.kernels.pairs[ALGORITHM_PREFILL][ENGINE_INT16] > 0;

    lowtri_attention calls[] = {half, half, half, half, half};
    calls[1].precision = LOWTRI_PRECISION_FAST;
    calls[2].precision = LOWTRI_PRECISION_DEFAULT;
    calls[3].reproducible = true;
    calls[4].dropout = 0.1F, calls[4].dropout_seed = 1;
    for (int64_t i = 0; i < COUNT(calls); i++) {
        differentiate(&calls[i], &gradients);
        assert_int_equal(pairs_in(ENGINE_INT16) > 0, pays && i < 2);
        assert_int_equal(pairs_in(ENGINE_F32) > 0, !(pays && i < 2));
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(any_call_matches_float64),
        CASE(the_bits_are_the_same_on_any_threads_and_tiling),
        CASE(nan_reaches_the_gradients_that_it_must_and_no_bit_of_the_others),
        CASE(unit_normal_inputs_lose_less_than_they_do_to_f16),
        CASE(rows_of_any_size_match),
        CASE(rows_of_mixed_sizes_and_of_zeros_match),
        CASE(a_wild_key_or_value_changes_no_bit_of_the_queries_before_it),
        CASE(no_sum_overflows),
        CASE(it_is_taken_where_half_takes_it_forward),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
