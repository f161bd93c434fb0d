/* The inputs that are hardest on integer products: outliers, zeros, extremes and full-scale sums.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "tests/api/harness.h"

enum { TOKENS = 150, WIDTH = 64, ODD_ONE = 70 /* a query or a key */ };

static lowtri_attention call_of(int64_t queries, int64_t keys, int64_t width, lowtri_type cache) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = queries,
                             .keys = keys,
                             .width = width,
                             .causal = true,
                             .k.type = cache,
                             .v.type = cache};
    call.precision = cache == LOWTRI_F32 ? LOWTRI_PRECISION_HALF : LOWTRI_PRECISION_FAST;
    add_plain_tensors(scene, &call);
    return call;
}

static float *row_of(const lowtri_attention *call, lowtri_tensor tensor, int64_t token) {
    return (float *)tensor.data + token * call->width;
}

static void multiply(float *floats, int64_t count, int64_t stride, float factor) {
    for (int64_t i = 0; i < count; i++) floats[i * stride] *= factor;
}

static void use_int16(void) {
    if (!prefills_in(lowtri_context_kernels(context), ENGINE_INT16)) skip();
    force_algorithm(ALGORITHM_PREFILL);
    force_engine(ENGINE_INT16);
}

static int64_t pairs_in(enum engine_id engine) {
    return trace.kernels.pairs[ALGORITHM_PREFILL][engine];
}

static struct result attend_in_int16_alone(const lowtri_attention *call) {
    const struct result result = attend(call);
    assert_true(pairs_in(ENGINE_INT16) > 0 && pairs_in(ENGINE_F32) == 0);
    assert_close(call, result, reference(scene, call));
    return result;
}

static double distance(struct result result, const struct expected_row *expected) {
    double sum = 0;
    for (int64_t i = 0; i < result.rows * result.width; i++)
        sum += pow(result.out[i] - expected[i / result.width].out[i % result.width], 2);
    return sqrt(sum);
}

TEST(outlier_channels_cost_no_more_than_f16_inputs_do) {
    use_int16();
    for (int with_queries = 0; with_queries < 2; with_queries++) {
        lowtri_attention call = call_of(TOKENS, TOKENS, WIDTH, LOWTRI_F32);
        for (int channel = 3; channel < WIDTH; channel += 29) {
            multiply(row_of(&call, call.k, 0) + channel, TOKENS, WIDTH, 100);
            multiply(row_of(&call, call.v, 0) + channel, TOKENS, WIDTH, 100);
            multiply(row_of(&call, call.q, 0) + channel, TOKENS, WIDTH, with_queries ? 3 : 1);
        }
        const struct expected_row *exact = reference(scene, &call);
        const double in_int16 = distance(attend(&call), exact);
        assert_int_equal(pairs_in(ENGINE_INT16), traced_pairs());

        const lowtri_tensor inputs[] = {call.q, call.k, call.v};
        for (int i = 0; i < 3 * TOKENS * WIDTH; i++) {
            float *element = row_of(&call, inputs[i % 3], 0) + i / 3;
            *element = (float)rounded(LOWTRI_F16, *element);
        }
        call.precision = LOWTRI_PRECISION_F32;
        assert_true(in_int16 <= distance(attend(&call), exact));
    }
}

TEST(rows_of_zeros_stay_in_int16) {
    use_int16();
    const lowtri_attention call = call_of(TOKENS, TOKENS, WIDTH, LOWTRI_F32);
    multiply(row_of(&call, call.q, ODD_ONE), WIDTH, 1, 0);
    multiply(row_of(&call, call.k, ODD_ONE - 1), 2 * (int64_t)WIDTH, 1, 0);
    multiply(row_of(&call, call.v, 0), (int64_t)ODD_ONE * WIDTH, 1, 0);
    attend_in_int16_alone(&call);
}

TEST(rows_of_any_size_match) {
    use_int16();
    static const float sizes[] = {1e-35F, 1e-20F, 4e-15F, 1e-9F, 1e9F, 1e14F, 1e20F, 1e35F};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        const lowtri_attention call = call_of(TOKENS, TOKENS, WIDTH, LOWTRI_F32);
        multiply(row_of(&call, call.q, 0), (int64_t)TOKENS * WIDTH, 1, 1 / sizes[i]);
        multiply(row_of(&call, call.k, 0), (int64_t)TOKENS * WIDTH, 1, sizes[i]);
        multiply(row_of(&call, call.v, 0), (int64_t)TOKENS * WIDTH, 1, fmaxf(sizes[i], 1e-25F));
        assert_matches_reference(&call);
        assert_int_equal(pairs_in(ENGINE_F32) > 0, sizes[i] < 1e-15F || sizes[i] > 1e15F);
    }
}

/* The last is finite, but has no finite square. */
TEST(one_wild_value_reaches_its_own_column_of_the_rows_that_see_it) {
    use_int16();
    static const float wild[] = {NAN, INFINITY, -INFINITY, FLT_MAX / 2};
    const lowtri_attention call = call_of(TOKENS, TOKENS, WIDTH, LOWTRI_F32);
    const struct result clean = attend_in_int16_alone(&call);
    for (int64_t i = 0; i < COUNT(wild); i++) {
        row_of(&call, call.v, ODD_ONE)[5] = wild[i];
        const struct result result = attend(&call);
        assert_same_bits(&call, rows_of(clean, 0, ODD_ONE), rows_of(result, 0, ODD_ONE));
        for (int at = ODD_ONE * WIDTH; at < TOKENS * WIDTH; at++) {
            if (at % WIDTH != 5)
                assert_near(result.out[at], clean.out[at], 2e-3);
            else if (isfinite(wild[i]))
                assert_true(isfinite(result.out[at]) && result.out[at] > 1e30F);
            else
                assert_near(result.out[at], wild[i], 0);
        }
    }
}

TEST(a_wild_query_changes_no_bit_of_the_others) {
    use_int16();
    const lowtri_attention call = call_of(TOKENS, TOKENS, WIDTH, LOWTRI_F32);
    const struct result clean = attend_in_int16_alone(&call);
    row_of(&call, call.q, ODD_ONE)[5] = NAN;
    const struct result result = attend(&call);
    assert_close(&call, result, reference(scene, &call));
    assert_same_bits(&call, rows_of(clean, 0, ODD_ONE), rows_of(result, 0, ODD_ONE));
    assert_same_bits(&call, rows_of(clean, ODD_ONE + 1, TOKENS - ODD_ONE - 1),
                     rows_of(result, ODD_ONE + 1, TOKENS - ODD_ONE - 1));
}

/* Equal elements make every product as large as it can be, and of one sign. */
static void fill_with(lowtri_attention *call, float query, float key) {
    const struct sequence sequence = sequence_of(call, 0);
    for (int64_t i = 0; i < call->queries; i++)
        fill(q_line(call, &sequence, 0, i), query, call->width);
    for (int64_t i = 0; i < call->keys; i++) {
        fill(k_line(call, &sequence, 0, i), key, call->width);
        fill(v_line(call, &sequence, 0, i), key, call->width);
    }
}

TEST(no_int16_sum_overflows) {
    use_int16();
    static const int64_t widths[] = {1, 2, 3, 128, LOWTRI_MAX_WIDTH};
    for (int32_t key_tile = TILE_STEP; key_tile <= MAX_KEY_TILE; key_tile *= 8) {
        force_tiling((struct tiling){.kernels = lowtri_context_kernels(context),
                                     .query_tile = TILE_STEP,
                                     .key_tile = key_tile});
        use_int16();
        for (int64_t i = 0; i < 2 * COUNT(widths); i++) {
            lowtri_attention call = call_of(2, i % 2 ? 8 : MAX_KEY_TILE, widths[i / 2], LOWTRI_F32);
            fill_with(&call, 0.1F, i % 4 < 2 ? 0.7F : -0.7F);
            attend_in_int16_alone(&call);
        }
    }
}

/* Under `fast` with keys in blocks, each algorithm that has int8 products must use them. */
static void check_int8(const lowtri_attention *call) {
    const struct kernel_set *kernels = lowtri_context_kernels(context);
    if (!kernels->stream_engines[STREAM_INT8]) skip();
    force_engine(ENGINE_INT8);
    FOR_EACH_FORCED_ALGORITHM(algorithm) {
        assert_matches_reference(call);
        if (algorithm != ALGORITHM_PREFILL || prefills_in(kernels, ENGINE_INT8))
            assert_true(trace.kernels.pairs[algorithm][ENGINE_INT8] > 0);
    }
}

/* Quantising never gives -128, but a host's cache may hold it. */
TEST(no_int8_sum_overflows_or_saturates) {
    for (int sign = -1; sign <= 1; sign += 2) {
        lowtri_attention call = call_of(5, TOKENS, LOWTRI_MAX_WIDTH, LOWTRI_Q8_0);
        fill_with(&call, 0.3F * (float)sign, 0.7F);
        for (int64_t block = 0; block < call.keys * call.width / BLOCK; block++) {
            const int64_t bytes = block * stored_unit_bytes(LOWTRI_Q8_0) + 2;
            memset((char *)call.k.data + bytes, 0x80, BLOCK);
            memset((char *)call.v.data + bytes, 0x80, BLOCK);
        }
        check_int8(&call);
    }
}

TEST(blocks_of_zeros_and_of_outliers_match_in_int8) {
    for (lowtri_type type = LOWTRI_Q8_0; type <= LOWTRI_Q4_0; type++) {
        const lowtri_attention call = call_of(9, TOKENS, 3 * (int64_t)BLOCK, type);
        const struct sequence sequence = sequence_of(&call, 0);
        multiply(row_of(&call, call.q, 4), BLOCK, 1, 0);
        for (int64_t key = 0; key < TOKENS; key++) {
            store_normal(scene, v_line(&call, &sequence, 0, key), BLOCK, 100);
            if (key < ODD_ONE) fill(v_line(&call, &sequence, 0, key), 0, call.width);
            if (key % 3 == 0) fill(k_line(&call, &sequence, 0, key), 0, BLOCK);
        }
        check_int8(&call);
    }
}

/* A block's NaN stays in its own columns, as in f32. */
TEST(one_spoiled_block_of_values_reaches_only_the_rows_that_see_it) {
    const lowtri_attention call = call_of(9, TOKENS, 2 * (int64_t)BLOCK, LOWTRI_Q8_0);
    const struct sequence sequence = sequence_of(&call, 0);
    struct result clean[ALGORITHM_COUNT];
    force_engine(ENGINE_INT8);
    FOR_EACH_FORCED_ALGORITHM(algorithm) clean[algorithm] = attend(&call);
    blank(v_line(&call, &sequence, 0, TOKENS - 3), BLOCK);
    check_int8(&call);
    FOR_EACH_FORCED_ALGORITHM(algorithm)
    assert_same_bits(&call, rows_of(clean[algorithm], 0, 6), rows_of(attend(&call), 0, 6));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(outlier_channels_cost_no_more_than_f16_inputs_do),
        CASE(rows_of_zeros_stay_in_int16),
        CASE(rows_of_any_size_match),
        CASE(one_wild_value_reaches_its_own_column_of_the_rows_that_see_it),
        CASE(a_wild_query_changes_no_bit_of_the_others),
        CASE(no_int16_sum_overflows),
        CASE(no_int8_sum_overflows_or_saturates),
        CASE(blocks_of_zeros_and_of_outliers_match_in_int8),
        CASE(one_spoiled_block_of_values_reaches_only_the_rows_that_see_it),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
