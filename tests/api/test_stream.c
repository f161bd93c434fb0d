/* The stream's lean loops, its variants and its prefetching: each runs, and none changes a bit. */
#include <math.h>

#include "dispatch/api/context.h"
#include "kernels/formats/lookup_tables.h"
#include "tests/api/harness.h"

enum { TILE = 128, PAGE = 16 };

static lowtri_attention step(int64_t kv_heads, int64_t rows, int64_t keys, int64_t width,
                             lowtri_type type) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = kv_heads * rows,
                             .kv_heads = kv_heads,
                             .queries = 1,
                             .keys = keys,
                             .width = width,
                             .threads = 1,
                             .k.type = type,
                             .v.type = type};
    add_plain_tensors(scene, &call);
    return call;
}

static struct tiling decoding(struct variants variants) {
    return (struct tiling){.kernels = lowtri_context_kernels(context),
                           .prefetch = true,
                           .variants = variants,
                           .overrules_algorithm = true,
                           .algorithm = ALGORITHM_DECODE};
}

/* qemu flushes them, and test_random_calls has them on real CPUs. */
static void clear_fp8_subnormals(const lowtri_attention *call, lowtri_tensor cache) {
    uint8_t *codes = (uint8_t *)cache.data;
    for (int64_t i = 0; i < call->kv_heads * call->keys * call->width; i++)
        if (!(codes[i] & 0x78)) codes[i] = 0;
}

static void check_variants(void) {
    const lowtri_type type =
        PICK(scene, LOWTRI_F32, LOWTRI_F16, LOWTRI_BF16, LOWTRI_Q8_0, LOWTRI_Q4_0, LOWTRI_FP8,
             LOWTRI_Q4_1, LOWTRI_Q5_0, LOWTRI_Q5_1, LOWTRI_IQ4_NL);
    int64_t width = PICK(scene, 32, 64, 96, 128, 256, 576);
    if (!is_blocked(type) && one_in(scene, 4)) width += choose(scene, -31, 31);
    lowtri_attention call =
        step(choose(scene, 1, 3), choose(scene, 1, 17), choose(scene, 1, 300), width, type);
    if (type == LOWTRI_FP8) {
        clear_fp8_subnormals(&call, call.k);
        clear_fp8_subnormals(&call, call.v);
    }
    if (one_in(scene, 2)) call.k.layout = call.v.layout = LOWTRI_TOKEN_MAJOR;
    force_tiling(decoding((struct variants){0}));
    const struct result usual = attend(&call);
    assert_close(&call, usual, reference(scene, &call));
    for (enum variant variant = 0; variant < VARIANT_COUNT; variant++) {
        for (int pick = 1; pick < value_count(variant); pick++) {
            struct variants variants = {0};
            variants.picks[variant] = (uint8_t)pick;
            force_tiling(decoding(variants));
            assert_same_bits(&call, usual, attend(&call));
        }
    }
}

TEST(every_variant_gives_the_same_bits) {
    for_random_cases(60, check_variants);
}

TEST(common_widths_run_straight_through) {
    const bool unrolls = lowtri_context_kernels(context)->thresholds->unrolls_widths;
    for (int64_t width = 32; width <= 576; width += 16) {
        const lowtri_attention call = step(1, 4, 2 * TILE, width, LOWTRI_F16);
        assert_matches_reference(&call);
        const bool is_common = width == 96 || width % 64 == 0;
        assert_int_equal(trace.kernels.unrolled_tiles, unrolls && is_common ? 2 : 0);
    }
}

/* A span is whole cache lines, and the last turn may overshoot it. */
static void assert_fetches(const lowtri_attention *call, int64_t bytes) {
    assert_matches_reference(call);
    assert_in_range(trace.kernels.prefetched_bytes, bytes - bytes / 50, bytes + bytes / 10);
}

TEST(prefetching_covers_the_cache_once_in_any_layout) {
    enum { KEYS = 4 * TILE, WIDTH = 128, HEADS = 3 };
    static const lowtri_type types[] = {LOWTRI_F32, LOWTRI_F16, LOWTRI_Q8_0};
    for (int64_t i = 0; i < COUNT(types); i++) {
        lowtri_attention call = step(HEADS, 1 + 6 * i, KEYS, WIDTH, types[i]);
        const int64_t bytes = lowtri_row_bytes(types[i], WIDTH) * 2 * HEADS * KEYS;
        struct tiling tiling = decoding((struct variants){0});
        for (tiling.algorithm = ALGORITHM_DECODE; tiling.algorithm <= ALGORITHM_FEW_ROWS;
             tiling.algorithm++) {
            force_tiling(tiling);
            assert_fetches(&call, bytes);
        }
        force_tiling(decoding((struct variants){0}));
        call.k.layout = call.v.layout = LOWTRI_TOKEN_MAJOR;
        assert_fetches(&call, bytes);

        int32_t *table = NEW(scene, int32_t, KEYS / PAGE);
        for (int page = 0; page < KEYS / PAGE; page++) table[page] = page * 5 % (KEYS / PAGE);
        call.pages = (lowtri_pages){table, .page_size = PAGE, .page_count = KEYS / PAGE};
        call.k.layout = call.v.layout = LOWTRI_HEAD_MAJOR;
        assert_fetches(&call, bytes);
    }
}

TEST(a_latent_cache_is_fetched_once_for_both_products) {
    enum { KEYS = 4 * TILE };
    lowtri_attention call = step(1, 2, KEYS, 96, LOWTRI_F16);
    call.v = with_strides(call.k, key_shape(&call, call.width));
    call.value_width = 64;
    call.out = plain_tensor(scene, call.out.type, query_shape(&call, call.value_width));
    force_tiling(decoding((struct variants){0}));
    assert_fetches(&call, KEYS * lowtri_row_bytes(LOWTRI_F16, call.width));
}

TEST(two_streams_run_along_plain_rows) {
    lowtri_attention call = step(1, 4, 4 * TILE, 128, LOWTRI_F16);
    force_tiling(decoding((struct variants){.picks[VARIANT_PREFETCH_STREAMS] = 1}));
    assert_matches_reference(&call);
    assert_int_equal(trace.kernels.two_stream_tiles, 4);
    force_tiling(decoding((struct variants){0}));
    attend(&call);
    assert_int_equal(trace.kernels.two_stream_tiles, 0);
}

TEST(few_workers_take_several_parts_in_a_job) {
    enum { PARTS = 8, KEYS = PARTS * 512 };
    lowtri_attention call = step(1, 2, KEYS, 32, LOWTRI_F16);
    /* Each row sees every other key, and a value that is not finite has its row done again. */
    uint8_t *alternate = NEW(scene, uint8_t, KEYS + 1);
    for (int key = 0; key <= KEYS; key++) alternate[key] = key % 2;
    call.visible = (lowtri_tensor){alternate, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 1, 0, 1};
    ((uint16_t *)call.v.data)[1000 * call.width] = 0x7e00;
    const struct result together = attend(&call);
    assert_int_equal(trace.kernels.stream_starts, 1);
    assert_true(isfinite(together.out[0]) && isnan(together.out[call.width]));
    call.threads = MOST_THREADS;
    struct tiling tiling = decoding((struct variants){0});
    tiling.key_parts = PARTS;
    force_tiling(tiling);
    assert_same_bits(&call, together, attend(&call));
    assert_true(trace.kernels.stream_starts > 1);
}

TEST(the_table_of_scales_holds_every_f16_number) {
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t half = (uint16_t)bits;
        const double expected =
            load((struct line){.data = (uint8_t *)&half, .type = LOWTRI_F16}, 0);
        const float found = lowtri_scale_table.floats[bits];
        assert_true(isnan(expected) ? isnan(found)
                                    : found == expected && !signbit(found) == !signbit(expected));
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(every_variant_gives_the_same_bits),
        CASE(common_widths_run_straight_through),
        CASE(prefetching_covers_the_cache_once_in_any_layout),
        CASE(a_latent_cache_is_fetched_once_for_both_products),
        CASE(two_streams_run_along_plain_rows),
        CASE(few_workers_take_several_parts_in_a_job),
        CASE(the_table_of_scales_holds_every_f16_number),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
