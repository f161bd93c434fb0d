#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "dispatch/machine/tiers.h"
#include "measure/check/check.h"
#include "measure/shapes/workload.h"
#include "measure/timing/probe.h"

static lowtri_context *context;
static lowtri_error error;

#define assert_ok(call)                                         \
    do {                                                        \
        if ((call) != LOWTRI_OK) fail_msg("%s", error.message); \
    } while (0)

static const struct shape SMALL = {.batch = 2,
                                   .heads = 4,
                                   .kv_heads = 2,
                                   .queries = 40,
                                   .keys = 70,
                                   .width = 64,
                                   .value_width = 32,
                                   .causal = true};

static void every_type_passes_the_check(void **state) {
    (void)state;
    struct shape shape = SMALL;
    for (shape.query_type = LOWTRI_F32; shape.query_type <= LOWTRI_BF16; shape.query_type++) {
        for (shape.key_type = LOWTRI_F32; (int)shape.key_type < TYPE_COUNT; shape.key_type++) {
            if (shape.key_type == LOWTRI_BOOL) continue;
            struct workload workload;
            shape.value_in_key = (shape.query_type + shape.key_type) % 2;
            assert_ok(lowtri_workload_create(context, &shape, 1, &workload, &error));
            assert_ok(lowtri_check_call(context, &workload.call, NULL, &error));
            lowtri_workload_destroy(&workload);
        }
    }
}

static void the_check_sees_a_wrong_mask_or_scale(void **state) {
    (void)state;
    struct workload workload;
    assert_ok(lowtri_workload_create(context, &SMALL, 1, &workload, &error));
    lowtri_attention wrong = workload.call;
    wrong.has_q_offset = true;
    wrong.q_offset = (int32_t)(SMALL.keys - SMALL.queries - 1);
    assert_int_not_equal(lowtri_check_call(context, &wrong, NULL, &error), LOWTRI_OK);
    wrong = workload.call;
    wrong.has_scale = true;
    wrong.scale = 0.12501f;
    assert_int_not_equal(lowtri_check_call(context, &wrong, NULL, &error), LOWTRI_OK);
    assert_non_null(strstr(error.message, "float64"));
    lowtri_workload_destroy(&workload);
}

static void the_reference_follows_indices_and_pages(void **state) {
    (void)state;
    struct shape shape = SMALL;
    shape.top_k = 6;
    struct workload workload;
    assert_ok(lowtri_workload_create(context, &shape, 1, &workload, &error));
    const int32_t table[] = {3, 0, 3, 1};
    lowtri_attention call = workload.call;
    call.pages = (lowtri_pages){table, 2, shape.keys / 2, 4};
    assert_ok(lowtri_check_call(context, &call, NULL, &error));
    assert_true(lowtri_sampled_error(&call, &workload.call, CHECKED_ROWS) > 0.1);
    lowtri_attention unpicked = call;
    unpicked.key_indices.data = NULL;
    assert_true(lowtri_sampled_error(&call, &unpicked, CHECKED_ROWS) > 0.1);
    lowtri_workload_destroy(&workload);
}

static void a_bias_differs_from_head_to_head(void **state) {
    (void)state;
    struct shape shape = SMALL;
    shape.has_bias = true;
    struct workload workload;
    assert_ok(lowtri_workload_create(context, &shape, 1, &workload, &error));
    assert_ok(lowtri_check_call(context, &workload.call, NULL, &error));
    lowtri_attention of_first_head = workload.call;
    of_first_head.bias.head_stride = 0;
    assert_true(lowtri_sampled_error(&workload.call, &of_first_head, CHECKED_ROWS) > 0.1);
    lowtri_workload_destroy(&workload);
}

static void data_has_unit_variance(void **state) {
    (void)state;
    struct workload workload;
    assert_ok(lowtri_workload_create(context, &SMALL, 1, &workload, &error));
    const float *q = workload.call.q.data;
    const int64_t count = SMALL.batch * SMALL.heads * SMALL.queries * SMALL.width;
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < count; i++) {
        mean += q[i] / (double)count;
        variance += q[i] * q[i] / (double)count;
    }
    assert_true(fabs(mean) < 0.03 && fabs(variance - 1) < 0.03);
    lowtri_workload_destroy(&workload);
}

static void decoding_rotates_through_equal_caches(void **state) {
    (void)state;
    struct shape shape = SMALL;
    shape.queries = 1;
    struct workload workload;
    assert_ok(lowtri_workload_create(context, &shape, 1, &workload, &error));
    assert_true(workload.cache_count * workload.cache_bytes >= ROTATION_BYTES);
    for (int64_t turn = 0; turn < workload.cache_count; turn++) {
        lowtri_workload_rotate(&workload, &workload.call);
        assert_ptr_equal(workload.call.k.data, workload.caches + turn * workload.cache_bytes);
    }
    assert_ok(lowtri_check_call(context, &workload.call, NULL, &error));
    assert_ok(lowtri_workload_run(&workload, context, NULL, &error));
    assert_ptr_equal(workload.call.k.data, workload.caches);
    lowtri_workload_destroy(&workload);
}

static void flops_agree_with_the_library(void **state) {
    (void)state;
    for (int rules = 0; rules < 32; rules++) {
        struct shape shape = SMALL;
        shape.causal = rules & 1;
        shape.window = rules & 2 ? 9 : 0;
        shape.chunk = rules & 4 ? 16 : 0;
        shape.queries = rules & 8 ? 90 : 40;
        shape.top_k = rules & 16 ? 5 : 0;
        lowtri_attention call = lowtri_shape_call(&shape);
        int32_t indices[2 * 90 * 5];
        if (shape.top_k) call.key_indices = lowtri_pick_keys(&shape, indices);
        lowtri_counts counts = {.size = sizeof counts};
        assert_ok(lowtri_count(context, &call, &counts, &error));
        assert_int_equal(lowtri_shape_flops(&shape), 2 * (64 + 32) * counts.allowed_pairs);
    }
}

static void the_pairs_of_a_long_shape_are_estimated_closely(void **state) {
    (void)state;
    struct shape shape = SMALL;
    shape.queries = shape.keys = 1 << 30;
    const double rows = 0x1p30 * (double)(shape.batch * shape.heads);
    assert_true(fabs(lowtri_shape_pairs(&shape) / (rows * 0x1p29) - 1) < 0.001);
    shape.chunk = 64;
    assert_true(fabs(lowtri_shape_pairs(&shape) / (rows * 32.5) - 1) < 0.03);
}

static void an_absurd_shape_is_refused(void **state) {
    (void)state;
    struct shape shape = SMALL;
    shape.batch = shape.heads = shape.kv_heads = shape.queries = shape.keys = INT32_MAX;
    assert_int_equal(lowtri_workload_validate(&shape, &error), LOWTRI_OUT_OF_MEMORY);
    assert_non_null(strstr(error.message, "GiB"));
}

static void probes_run_only_what_the_cpu_has(void **state) {
    (void)state;
    const struct kernel_set *usable[TIER_COUNT];
    for (int i = lowtri_usable_kernels(usable) - 1; i >= 0; i--) {
        assert_true(lowtri_probe_peak(context, 2, usable[i]->name, PEAK_FMA, 1e-4) > 0);
        assert_int_equal(lowtri_probe_peak(context, 2, usable[i]->name, PEAK_BF16_DOT, 1e-4) > 0,
                         prefills_in(usable[i], ENGINE_BF16));
    }
    const char *foreign = strncmp(usable[0]->name, "neon", 4) == 0 ? "avx2" : "neon";
    assert_true(lowtri_probe_peak(context, 2, foreign, PEAK_FMA, 1e-4) == 0);

    static char bytes[100000];
    const struct span spans[] = {{bytes + 1, sizeof bytes - 1}, {bytes + 3, 5}, {NULL, 0}};
    assert_true(lowtri_probe_read(context, 2, spans, 3) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_passes_the_check),
        cmocka_unit_test(the_check_sees_a_wrong_mask_or_scale),
        cmocka_unit_test(the_reference_follows_indices_and_pages),
        cmocka_unit_test(a_bias_differs_from_head_to_head),
        cmocka_unit_test(data_has_unit_variance),
        cmocka_unit_test(decoding_rotates_through_equal_caches),
        cmocka_unit_test(flops_agree_with_the_library),
        cmocka_unit_test(the_pairs_of_a_long_shape_are_estimated_closely),
        cmocka_unit_test(an_absurd_shape_is_refused),
        cmocka_unit_test(probes_run_only_what_the_cpu_has),
    };
    if (lowtri_context_create(NULL, &context, &error) != LOWTRI_OK) return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    lowtri_context_destroy(context);
    return failures;
}
