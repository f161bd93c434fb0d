/* Small inputs with known answers: what each rule means, then faults that libraries have shipped.
 */
#include <float.h>
#include <math.h>

#include "tests/api/harness.h"

/* Folded, this many heads fill more than a vector of rows. */
enum { MANY_HEADS = 17 };

#define BOOLS(...) ARRAY(scene, uint8_t, __VA_ARGS__)

static float *floats(lowtri_tensor tensor) {
    return (float *)tensor.data;
}

/* Equal scores and V[j] = j + 1: a row is the mean of j + 1 over the keys that it sees. */
static lowtri_attention wide_ramp(int64_t queries, int64_t keys, int64_t width) {
    float *v = NEW(scene, float, keys *width);
    for (int64_t key = 0; key < keys; key++)
        for (int64_t i = 0; i < width; i++) v[key * width + i] = (float)(key + 1);
    return (lowtri_attention){
        .size = sizeof(lowtri_attention),
        .batch = 1,
        .heads = 1,
        .kv_heads = 1,
        .queries = queries,
        .keys = keys,
        .width = width,
        .q = {sparse(scene, queries * width * 4), LOWTRI_F32, LOWTRI_STRIDED, 0, 0, width * 4, 4},
        .k.data = sparse(scene, keys * width * 4),
        .v.data = v,
    };
}

static lowtri_attention ramp(int64_t queries, int64_t keys) {
    return wide_ramp(queries, keys, 16);
}

static lowtri_attention causal_ramp(int64_t queries, int64_t keys) {
    lowtri_attention call = ramp(queries, keys);
    call.causal = true;
    return call;
}

/* [rows][columns], shared by all heads. */
static lowtri_tensor matrix(lowtri_type type, const void *data, int64_t columns) {
    return (lowtri_tensor){data,
                           type,
                           LOWTRI_STRIDED,
                           0,
                           0,
                           columns * stored_unit_bytes(type),
                           stored_unit_bytes(type)};
}

static const float *per_head(float value) {
    float *values = NEW(scene, float, MANY_HEADS);
    for (int head = 0; head < MANY_HEADS; head++) values[head] = value;
    return values;
}

static struct result attend_with_heads(lowtri_attention call, int64_t heads) {
    call.heads = heads;
    call.out = plain_tensor(scene, call.out.type, query_shape(&call, call.width));
    call.lse = NEW(scene, float, row_count(&call));
    return attend(&call);
}

static void expect_rows(lowtri_attention call, const double *rows, int64_t count) {
    assert_int_equal(count, call.queries);
    FOR_EACH_FORCED_ALGORITHM(algorithm) {
        for (int64_t heads = 1; heads <= MANY_HEADS; heads += MANY_HEADS - 1) {
            const struct result result = attend_with_heads(call, heads);
            for (int64_t i = 0; i < result.rows * result.width; i++) {
                const double expected = rows[i / result.width / heads];
                assert_near(result.out[i], expected, 1e-5 * fabs(expected));
            }
        }
    }
}

#define EXPECT(call, ...) \
    expect_rows(call, (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__})))

static lowtri_attention with_window(lowtri_attention call, int32_t left, int32_t right) {
    call.has_window_left = call.has_window_right = true;
    call.window_left = left;
    call.window_right = right;
    return call;
}

static lowtri_attention with_scale(lowtri_attention call, float scale) {
    call.has_scale = true;
    call.scale = scale;
    return call;
}

static lowtri_attention with_bias(lowtri_attention call, const float *bias) {
    call.bias = matrix(LOWTRI_F32, bias, call.keys);
    return call;
}

TEST(the_default_scale_uses_the_head_width_and_zero_is_a_scale) {
    const lowtri_attention call = wide_ramp(1, 2, 4);
    floats(call.q)[0] = 2;
    floats(call.k)[4] = logf(3);
    EXPECT(call, 1.75);
    EXPECT(with_scale(call, 0), 1.5);
}

TEST(both_polarities_and_both_sentinels_agree) {
    lowtri_attention visible = ramp(2, 3), blocked = visible;
    visible.visible = matrix(LOWTRI_BOOL, BOOLS(1, 0, 0, 1, 1, 0), 3);
    blocked.blocked = matrix(LOWTRI_BOOL, BOOLS(0, 1, 1, 0, 0, 1), 3);
    EXPECT(visible, 1, 1.5);
    EXPECT(blocked, 1, 1.5);
    EXPECT(with_bias(ramp(2, 3), FLOATS(0, -INFINITY, -INFINITY, 0, 0, -INFINITY)), 1, 1.5);
    EXPECT(with_bias(ramp(2, 3), FLOATS(0, -1e9f, -1e9f, 0, 0, -1e9f)), 1, 1.5);
}

TEST(padding_intersects_with_causal_and_leaves_the_diagonal_in_place) {
    lowtri_attention right = causal_ramp(4, 4), left = right, cross = ramp(2, 7);
    right.key_ends = INTS(2);
    right.q_lens = INTS(3);
    EXPECT(right, 1, 1.5, 1.5, 0);
    left.key_starts = INTS(2);
    EXPECT(left, 0, 0, 3, 3.5);
    cross.key_ends = INTS(5);
    EXPECT(cross, 3, 3);
}

TEST(a_prefix_is_bidirectional_and_the_rest_causal) {
    lowtri_attention call = causal_ramp(5, 5);
    call.prefix_lens = INTS(3);
    EXPECT(call, 2, 2, 2, 2.5, 3);
}

TEST(window_sides_are_inclusive_and_zero_is_not_off) {
    EXPECT(with_window(causal_ramp(5, 5), 2, 0), 1, 1.5, 2, 3, 4);
    EXPECT(with_window(ramp(4, 4), 1, 1), 1.5, 2, 3, 3.5);
    EXPECT(with_window(ramp(3, 3), 0, 0), 1, 2, 3);
    lowtri_attention call = with_window(causal_ramp(1, 9), 1, 0);
    call.has_window_right = false;
    EXPECT(call, 8.5);
    call.global_keys = 1;
    EXPECT(call, 6);
}

TEST(chunks_and_blocks) {
    lowtri_attention chunks = causal_ramp(5, 5), blocks = ramp(3, 5);
    chunks.chunk = 2;
    EXPECT(chunks, 1, 1.5, 3, 3.5, 5);
    blocks.block_mask = matrix(LOWTRI_BOOL, BOOLS(1, 0, 0, 1), 2);
    blocks.block_rows = 2;
    blocks.block_keys = 3;
    EXPECT(blocks, 2, 2, 4.5);
}

TEST(causal_alignment) {
    EXPECT(causal_ramp(2, 5), 2.5, 3);
    EXPECT(causal_ramp(5, 2), 0, 0, 0, 1, 1.5);
    lowtri_attention cached = causal_ramp(2, 8), top_left = cached, padded = causal_ramp(4, 12);
    cached.cache_lens = INTS(5);
    EXPECT(cached, 2.5, 3);
    top_left.has_q_offset = true;
    EXPECT(top_left, 1, 1.5);
    padded.cache_lens = INTS(10);
    padded.q_lens = INTS(2);
    EXPECT(padded, 5, 5.5, 0, 0);
}

TEST(positions_count_from_the_first_real_key) {
    lowtri_attention prefix = causal_ramp(4, 4), chunks = prefix;
    lowtri_attention window = with_window(causal_ramp(1, 6), 0, 0);
    prefix.key_starts = chunks.key_starts = window.key_starts = INTS(1);
    prefix.prefix_lens = INTS(2);
    EXPECT(prefix, 2.5, 2.5, 2.5, 3);
    chunks.chunk = 2;
    EXPECT(chunks, 0, 2, 2.5, 4);
    window.global_keys = 1;
    EXPECT(window, 4);
}

TEST(a_wrapped_ring_cache) {
    lowtri_attention call = with_window(causal_ramp(2, 4), 1, 0);
    call.q_positions = INTS(4, 5);
    call.key_positions = INTS(4, 5, 2, 3);
    EXPECT(call, 2.5, 1.5);
}

TEST(positions_below_zero_are_neither_prefix_nor_global) {
    lowtri_attention causal = causal_ramp(4, 4), ring = with_window(causal_ramp(1, 5), 5, 0);
    causal.q_positions = causal.key_positions = INTS(-4, -3, -2, -1);
    EXPECT(causal, 1, 1.5, 2, 2.5);

    causal.q_positions = causal.key_positions = INTS(-2, -1, 0, 1);
    causal.prefix_lens = INTS(1);
    EXPECT(causal, 2, 2, 2, 2.5);
    EXPECT(with_window(causal, 0, 1), 1, 2.5, 3, 4);

    ring.q_positions = INTS(9);
    ring.key_positions = INTS(0, 8, 9, -1000000, -1000000);
    EXPECT(ring, 2.5);
    ring.global_keys = 1;
    EXPECT(ring, 2);
}

TEST(a_row_that_sees_nothing_is_zero) {
    lowtri_attention call = ramp(2, 3);
    call.visible = matrix(LOWTRI_BOOL, BOOLS(1, 1, 0, 0, 0, 0), 3);
    EXPECT(call, 1.5, 0);
    FOR_EACH_FORCED_ALGORITHM(algorithm) {
        const struct result result = attend_with_heads(call, 1);
        assert_near(result.lse[0], log(2), 1e-6);
        assert_near(result.lse[1], -INFINITY, 0);
    }
    EXPECT(ramp(2, 0), 0, 0);
}

TEST(empty_tiles_ahead_of_a_live_one) {
    enum { QUERIES = 70, KEYS = 1100 };
    float *bias = NEW(scene, float, QUERIES *KEYS);
    double rows[QUERIES];
    for (int i = 0; i < QUERIES; i++) {
        const int last = KEYS - QUERIES + i;
        for (int j = 0; j < KEYS; j++)
            bias[i * KEYS + j] = last - 9 <= j && j <= last ? 0 : -INFINITY;
        rows[i] = last - 3.5;
    }
    expect_rows(with_bias(ramp(QUERIES, KEYS), bias), rows, QUERIES);
}

TEST(skipping_never_steps_over_a_lone_key) {
    lowtri_attention call = ramp(1, 1024);
    uint8_t *visible = sparse(scene, call.keys);
    call.visible = matrix(LOWTRI_BOOL, visible, call.keys);
    for (int key = 0; key < call.keys; key += 7) {
        visible[key] = true;
        EXPECT(call, key + 1);
        visible[key] = false;
    }
}

TEST(the_lowest_float_is_a_bias_until_declared_a_mask) {
    const float low = -FLT_MAX, off = -INFINITY;
    lowtri_attention call =
        with_bias(ramp(4, 3), FLOATS(low, low, low, low, off, off, 0, low, low, off, off, off));
    EXPECT(call, 2, 1, 1, 0);
    call.has_mask_below = true;
    call.mask_below = -1e9f;
    EXPECT(call, 0, 0, 1, 0);
}

TEST(equal_scores_far_from_zero) {
    const float scores[] = {-1e5f, -1e31f, 1e5f};
    for (int64_t i = 0; i < COUNT(scores); i++) {
        const lowtri_attention call = with_scale(wide_ramp(1, 2, 1), 1);
        floats(call.q)[0] = 1;
        floats(call.k)[0] = floats(call.k)[1] = scores[i];
        EXPECT(call, 1.5);
    }
}

TEST(a_visible_nan_spreads_to_its_own_rows) {
    const lowtri_attention two_rows = ramp(2, 3);
    floats(two_rows.q)[0] = NAN;
    EXPECT(two_rows, NAN, 2);
    for (int key = 0; key < 33; key++) {
        const lowtri_attention call = ramp(1, 33);
        floats(call.k)[key * call.width] = NAN;
        EXPECT(call, NAN);
    }
}

TEST(hidden_keys_cannot_reach_a_row) {
    const float junk[] = {NAN, INFINITY, 1e30f};
    for (int64_t kind = 0; kind < COUNT(junk); kind++) {
        lowtri_attention cached = ramp(1, 4), masked = cached, causal = cached;
        for (int64_t i = 3 * cached.width; i < 4 * cached.width; i++)
            floats(cached.k)[i] = floats(cached.v)[i] = junk[kind];
        cached.cache_lens = INTS(3);
        EXPECT(cached, 2);
        masked.visible = matrix(LOWTRI_BOOL, BOOLS(1, 1, 1, 0), 4);
        EXPECT(masked, 2);
        causal.causal = causal.has_q_offset = true;
        EXPECT(causal, 1);
    }
}

TEST(the_order_is_scale_then_softcap_then_bias) {
    lowtri_attention hidden = with_bias(ramp(1, 2), FLOATS(0, -INFINITY));
    lowtri_attention shifted = with_bias(with_scale(ramp(1, 2), 0.5f), FLOATS(0, logf(3)));
    lowtri_attention halved = with_bias(ramp(1, 2), FLOATS(0, logf(9)));
    hidden.softcap = shifted.softcap = 1;
    halved.bias_scale = per_head(0.5f);
    EXPECT(hidden, 1);
    EXPECT(shifted, 1.75);
    EXPECT(halved, 1.75);
}

TEST(alibi_counts_distance_both_ways) {
    lowtri_attention call = ramp(2, 2);
    call.alibi_slopes = per_head(logf(3));
    EXPECT(call, 1.25, 1.75);
}

TEST(a_sink_counts_once_unscaled) {
    lowtri_attention call = ramp(1, 4096);
    for (int64_t i = 0; i < call.keys * call.width; i++) floats(call.v)[i] = 1;
    call.sinks = per_head(logf(4096));
    EXPECT(call, 0.5);
    call = with_window(call, 2, 0);
    call.sinks = per_head(0);
    EXPECT(call, 0.75);
    call.sinks = per_head(logf(3));
    call.softcap = 1;
    EXPECT(with_scale(call, 0.125f), 0.5);
}

TEST(the_lse_beside_a_dominant_sink_is_the_sink) {
    const float biases[] = {-30, -1e4f, -1e9f, -FLT_MAX};
    for (int64_t i = 0; i < COUNT(biases); i++) {
        lowtri_attention call = with_bias(ramp(1, 2), FLOATS(biases[i], biases[i]));
        call.sinks = per_head(3);
        FOR_EACH_FORCED_ALGORITHM(algorithm) {
            assert_near(attend_with_heads(call, 1).lse[0], 3, 1e-6);
        }
    }
}

TEST(half_inputs_are_summed_in_f32) {
    lowtri_attention call = ramp(1, 4096);
    call.q.type = call.k.type = call.v.type = call.out.type = LOWTRI_F16;
    for (int value = 1; value <= 32; value *= 32) {
        for (int64_t key = 0; key < call.keys; key++)
            fill(line_at(call.v, key_shape(&call, call.width), 0, 0, key), (float)value,
                 call.width);
        EXPECT(call, value);
    }
}

TEST(a_far_key_weighs_exactly_nothing) {
    const lowtri_attention call = wide_ramp(1, 2, 1);
    floats(call.v)[0] = 0;
    floats(call.v)[1] = 1e38f;
    EXPECT(with_bias(call, FLOATS(0, -1e30f)), 0);
    EXPECT(with_bias(call, FLOATS(0, -95)), 0);
}

TEST(the_last_column_of_any_width_counts) {
    const int64_t widths[] = {1, 7, 17, 72, 80, 112, 512, 576, LOWTRI_MAX_WIDTH};
    for (int64_t i = 0; i < COUNT(widths); i++) {
        const lowtri_attention call = with_scale(wide_ramp(1, 2, widths[i]), 1);
        floats(call.q)[widths[i] - 1] = 1;
        floats(call.k)[2 * widths[i] - 1] = logf(3);
        EXPECT(call, 1.75);
    }
}

TEST(every_group_size_reads_its_own_kv_head) {
    lowtri_attention call = ramp(1, 128);
    call.kv_heads = 2;
    call.keys = 64;
    for (int64_t group = 1; group <= MANY_HEADS; group++) {
        FOR_EACH_FORCED_ALGORITHM(algorithm) {
            const struct result result = attend_with_heads(call, 2 * group);
            for (int64_t head = 0; head < 2 * group; head++)
                assert_near(result.out[head * call.width], head < group ? 32.5 : 96.5, 1e-4);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(the_default_scale_uses_the_head_width_and_zero_is_a_scale),
        CASE(both_polarities_and_both_sentinels_agree),
        CASE(padding_intersects_with_causal_and_leaves_the_diagonal_in_place),
        CASE(a_prefix_is_bidirectional_and_the_rest_causal),
        CASE(window_sides_are_inclusive_and_zero_is_not_off),
        CASE(chunks_and_blocks),
        CASE(causal_alignment),
        CASE(positions_count_from_the_first_real_key),
        CASE(a_wrapped_ring_cache),
        CASE(positions_below_zero_are_neither_prefix_nor_global),
        CASE(a_row_that_sees_nothing_is_zero),
        CASE(empty_tiles_ahead_of_a_live_one),
        CASE(skipping_never_steps_over_a_lone_key),
        CASE(the_lowest_float_is_a_bias_until_declared_a_mask),
        CASE(equal_scores_far_from_zero),
        CASE(a_visible_nan_spreads_to_its_own_rows),
        CASE(hidden_keys_cannot_reach_a_row),
        CASE(the_order_is_scale_then_softcap_then_bias),
        CASE(alibi_counts_distance_both_ways),
        CASE(a_sink_counts_once_unscaled),
        CASE(the_lse_beside_a_dominant_sink_is_the_sink),
        CASE(half_inputs_are_summed_in_f32),
        CASE(a_far_key_weighs_exactly_nothing),
        CASE(the_last_column_of_any_width_counts),
        CASE(every_group_size_reads_its_own_kv_head),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
