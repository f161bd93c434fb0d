/* What real calls do, and not only what they return: every shortcut must be seen to run. */
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/os/cpu.h"
#include "tests/api/harness.h"

enum { TOKENS = 1024, LONG = 8192, WINDOW = 128 };

static lowtri_attention plain_call(int64_t queries, int64_t keys, int64_t width,
                                   lowtri_type cache) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = queries,
                             .keys = keys,
                             .width = width,
                             .threads = 1,
                             .k.type = cache,
                             .v.type = cache};
    add_plain_tensors(scene, &call);
    return call;
}

static void check_tiles(void) {
    lowtri_attention call = random_call(scene, SMALL_WORK);
    call.threads = 1;
    if (one_in(scene, 2)) force_algorithm(choose(scene, 0, ALGORITHM_COUNT - 1));
    attend(&call);
    const lowtri_counts counts = counts_of(call);
    if (!trace.kernels.listed_pairs) assert_int_equal(trace.kernels.tiles, counts.computed_tiles);
    assert_int_equal(traced_pairs(), counts.computed_pairs);
}

TEST(a_call_computes_just_what_is_counted) {
    for_random_cases(80, check_tiles);
}

TEST(a_call_skips_what_its_rules_hide) {
    lowtri_attention causal = plain_call(TOKENS, TOKENS, 4, LOWTRI_F32);
    causal.causal = true;
    lowtri_attention window = causal;
    window.has_window_left = true;
    window.window_left = 63;
    FOR_EACH_FORCED_ALGORITHM(algorithm) {
        attend(&causal);
        assert_in_range(traced_pairs(), TOKENS * TOKENS / 2, TOKENS * (TOKENS / 2 + 64));
        attend(&window);
        assert_in_range(traced_pairs(), TOKENS * 60, TOKENS * (64 + 80));
    }
}

TEST(a_dense_mask_is_scanned_once_and_read_again_only_at_its_edges) {
    lowtri_attention call = plain_call(TOKENS, TOKENS, 4, LOWTRI_F32);
    /* Causal: each row starts one byte earlier in a run of ones followed by zeros. */
    uint8_t *steps = memset(sparse(scene, 2 * TOKENS - 1), true, TOKENS);
    call.visible = (lowtri_tensor){steps + TOKENS - 1, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, -1, 1};
    force_algorithm(ALGORITHM_PREFILL);
    attend(&call);
    assert_int_equal(trace.scanned_entries, TOKENS * TOKENS);
    assert_in_range(trace.kernels.mask_words, 1, TOKENS);
    assert_in_range(traced_pairs(), TOKENS * TOKENS / 2, TOKENS * (TOKENS / 2 + 64));
}

TEST(padding_in_a_mask_is_read_once_for_many_rows_and_its_tiles_are_not_visited) {
    enum { SHOWN = TOKENS / 4 + 3 };
    lowtri_attention by_length = plain_call(TOKENS, TOKENS, 1, LOWTRI_F32), by_mask = by_length;
    force_algorithm(ALGORITHM_PREFILL);
    by_length.key_ends = INTS(SHOWN);
    attend(&by_length);
    const int64_t usual = trace.kernels.classified_tiles;

    const uint8_t *shown = memset(sparse(scene, TOKENS), true, SHOWN);
    by_mask.visible = (lowtri_tensor){shown, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, 0, 1};
    attend(&by_mask);
    assert_int_equal(trace.kernels.classified_tiles, usual);
    assert_in_range(trace.kernels.mask_words, 1, TOKENS / 4);
}

static lowtri_attention long_window(void) {
    lowtri_attention call = plain_call(LONG, LONG, 1, LOWTRI_F32);
    call.causal = call.has_window_left = true;
    call.window_left = WINDOW - 1;
    return call;
}

TEST(a_mask_is_scanned_only_where_it_can_matter) {
    lowtri_attention call = long_window();
    const uint8_t *ones = memset(sparse(scene, 2 * LONG), true, 2 * LONG);
    call.visible = (lowtri_tensor){ones, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, 1, 1};
    attend(&call);
    assert_in_range(trace.scanned_entries, LONG, LONG * (WINDOW + 16));

    call.q_lens = INTS(100);
    attend(&call);
    assert_in_range(trace.scanned_entries, 100, 100 * WINDOW);

    call.q_lens = NULL;
    call.visible.element_stride = 0;
    attend(&call);
    assert_int_equal(trace.scanned_entries, LONG);
}

TEST(a_window_given_by_positions_or_blocks_looks_at_few_more_tiles) {
    lowtri_attention by_positions = long_window(), by_blocks = by_positions;
    force_algorithm(ALGORITHM_PREFILL);
    attend(&by_positions);
    const int64_t usual = trace.kernels.classified_tiles;

    int32_t *positions = NEW(scene, int32_t, LONG);
    for (int i = 0; i < LONG; i++) positions[i] = i;
    by_positions.q_positions = by_positions.key_positions = positions;
    attend(&by_positions);
    assert_in_range(trace.kernels.classified_tiles, usual, 2 * usual);

    /* Each row of blocks starts one byte earlier in a band of two. */
    uint8_t *band = sparse(scene, 2 * LONG / WINDOW);
    band[LONG / WINDOW] = band[LONG / WINDOW - 1] = true;
    by_blocks.has_window_left = by_blocks.window_left = 0;
    by_blocks.block_rows = by_blocks.block_keys = WINDOW;
    by_blocks.block_mask =
        (lowtri_tensor){band + LONG / WINDOW, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, -1, 1};
    attend(&by_blocks);
    assert_in_range(trace.kernels.classified_tiles, usual, 2 * usual);
}

/* Asserts that one algorithm and engine did all the work. */
static struct result attend_by(const lowtri_attention *call, enum algorithm_id algorithm,
                               enum engine_id engine) {
    const struct result result = attend(call);
    assert_int_equal(trace.kernels.pairs[algorithm][engine], call->queries * call->keys);
    assert_close(call, result, reference(scene, call));
    return result;
}

TEST(one_row_decodes_and_many_prefill) {
    const lowtri_attention one = plain_call(1, 300, 32, LOWTRI_F16);
    const lowtri_attention many = plain_call(64, 300, 32, LOWTRI_F16);
    attend_by(&one, ALGORITHM_DECODE, ENGINE_F32);
    attend_by(&many, ALGORITHM_PREFILL, ENGINE_F32);
}

TEST(a_few_drafted_tokens_decode_unless_the_cache_is_short) {
    const bool decodes = lowtri_context_kernels(context)->thresholds->halves_rows >= 16;
    const lowtri_attention on_long = plain_call(16, 300, 128, LOWTRI_F16);
    const lowtri_attention on_short = plain_call(16, 200, 128, LOWTRI_F16);
    attend_by(&on_long, decodes ? ALGORITHM_DECODE : ALGORITHM_PREFILL, ENGINE_F32);
    attend_by(&on_short, ALGORITHM_PREFILL, ENGINE_F32);
}

TEST(rows_that_would_leave_lanes_idle_take_the_third_algorithm) {
    const struct kernel_set *kernels = lowtri_context_kernels(context);
    for (int64_t width = 32; width <= 35; width += 3) {
        const lowtri_type cache = width % QUANT_BLOCK ? LOWTRI_F32 : LOWTRI_Q8_0;
        const int rows = 2 * kernels->lanes + 1;
        const lowtri_attention call = plain_call(rows < 12 ? 13 : rows, 300, width, cache);
        attend_by(&call, ALGORITHM_FEW_ROWS, ENGINE_F32);
    }
    const lowtri_attention sentence = plain_call(12, 12, 32, LOWTRI_F32);
    attend_by(&sentence, ALGORITHM_PREFILL, ENGINE_F32);
}

TEST(short_rows_prefill_with_lanes_half_empty_only_if_their_products_are_cheap) {
    const int rows = lowtri_context_kernels(context)->lanes + 1;
    const lowtri_attention narrow = plain_call(rows, 40, 40, LOWTRI_F32);
    const lowtri_attention few_keys = plain_call(rows, 16, 128, LOWTRI_F32);
    attend_by(&narrow, ALGORITHM_PREFILL, ENGINE_F32);
    attend_by(&few_keys, ALGORITHM_PREFILL, ENGINE_F32);
    const lowtri_attention neither = plain_call(rows, 40, 128, LOWTRI_F32);
    attend(&neither);
    assert_int_equal(trace.kernels.pairs[ALGORITHM_PREFILL][ENGINE_F32], 0);
}

/* The coarser products run only when the precision allows them, and show in the bits. */
static void check_engine(lowtri_attention call, lowtri_precision precision,
                         enum algorithm_id algorithm, enum engine_id engine) {
    const struct result exact = attend_by(&call, algorithm, ENGINE_F32);
    call.precision = precision;
    const struct result coarse = attend_by(&call, algorithm, engine);
    const bool differs =
        memcmp(exact.out, coarse.out, exact.rows * exact.width * sizeof(float)) != 0;
    assert_int_equal(differs, engine != ENGINE_F32);
}

static enum engine_id prefill_engine_or(enum engine_id wanted, enum engine_id otherwise) {
    const struct kernel_set *kernels = lowtri_context_kernels(context);
    const bool is_slow = wanted == ENGINE_INT16 && !prefills_in(kernels, ENGINE_INT8) &&
                         kernels->thresholds->int16_needs & ~lowtri_cpu_features();
    return prefills_in(kernels, wanted) && !is_slow ? wanted : otherwise;
}

TEST(fast_takes_the_dot_products_that_the_tier_has) {
    const enum engine_id floats =
        prefill_engine_or(ENGINE_INT16, prefill_engine_or(ENGINE_BF16, ENGINE_F32));
    check_engine(plain_call(128, 200, 64, LOWTRI_F16), LOWTRI_PRECISION_FAST, ALGORITHM_PREFILL,
                 floats);
    for (lowtri_type type = LOWTRI_Q8_0; type <= LOWTRI_Q4_0; type++) {
        check_engine(plain_call(2, 200, 96, type), LOWTRI_PRECISION_FAST, ALGORITHM_DECODE,
                     lowtri_context_kernels(context)->stream_engines[STREAM_INT8] ? ENGINE_INT8
                                                                                  : ENGINE_F32);
        check_engine(plain_call(128, 200, 96, type), LOWTRI_PRECISION_FAST, ALGORITHM_PREFILL,
                     prefill_engine_or(ENGINE_INT16, prefill_engine_or(ENGINE_INT8, floats)));
    }
}

TEST(half_takes_int16_only_where_that_is_faster) {
    check_engine(plain_call(128, 200, 64, LOWTRI_Q8_0), LOWTRI_PRECISION_HALF, ALGORITHM_PREFILL,
                 prefill_engine_or(ENGINE_INT16, ENGINE_F32));
    check_engine(plain_call(16, 16, 8, LOWTRI_F16), LOWTRI_PRECISION_HALF, ALGORITHM_PREFILL,
                 ENGINE_F32);
    check_engine(plain_call(2, 200, 64, LOWTRI_Q8_0), LOWTRI_PRECISION_HALF, ALGORITHM_DECODE,
                 ENGINE_F32);
    if (lowtri_context_kernels(context)->lanes == 16) /* narrower tiers stream these */
        check_engine(plain_call(32, 1000, 128, LOWTRI_F32), LOWTRI_PRECISION_HALF,
                     ALGORITHM_PREFILL, ENGINE_F32);
}

TEST(only_enough_work_gets_more_threads) {
    lowtri_attention small = plain_call(1, 64, 64, LOWTRI_F32);
    lowtri_attention large = plain_call(512, 256, 32, LOWTRI_F32);
    small.threads = large.threads = 3;
    attend(&small);
    assert_int_equal(trace.workers, 1);
    attend(&large);
    assert_int_equal(trace.workers, 3);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(a_call_computes_just_what_is_counted),
        CASE(a_call_skips_what_its_rules_hide),
        CASE(a_dense_mask_is_scanned_once_and_read_again_only_at_its_edges),
        CASE(padding_in_a_mask_is_read_once_for_many_rows_and_its_tiles_are_not_visited),
        CASE(a_mask_is_scanned_only_where_it_can_matter),
        CASE(a_window_given_by_positions_or_blocks_looks_at_few_more_tiles),
        CASE(one_row_decodes_and_many_prefill),
        CASE(a_few_drafted_tokens_decode_unless_the_cache_is_short),
        CASE(rows_that_would_leave_lanes_idle_take_the_third_algorithm),
        CASE(short_rows_prefill_with_lanes_half_empty_only_if_their_products_are_cheap),
        CASE(fast_takes_the_dot_products_that_the_tier_has),
        CASE(half_takes_int16_only_where_that_is_faster),
        CASE(only_enough_work_gets_more_threads),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
