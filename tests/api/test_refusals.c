/* A bad call gets a message that names its field, and writes nothing. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/api/runners.h"

static lowtri_attention valid;

static void make_valid(void) {
    valid = (lowtri_attention){.size = sizeof valid,
                               .batch = 2,
                               .heads = 4,
                               .kv_heads = 2,
                               .queries = 3,
                               .keys = 8,
                               .width = 32};
    add_plain_tensors(scene, &valid);
    assert_matches_reference(&valid);
}

static void never_run(__attribute__((unused)) void *host, __attribute__((unused)) int64_t count,
                      __attribute__((unused)) lowtri_body *body,
                      __attribute__((unused)) void *work) {
    FAIL("%s", "a refused call reached the host");
}

/* Every level must agree, with or without a place for the message. */
static lowtri_status try_attend(const lowtri_attention *call) {
    const lowtri_status status = lowtri_attend(context, call, &error);
    if (status == LOWTRI_OK) {
        take_result(scene, &valid);
        return status;
    }
    const lowtri_runner runner = {sizeof runner, never_run, NULL, 2};
    assert_int_equal(lowtri_attend_on(context, call, &runner, NULL), status);
    enum { AMPLE = 1 << 24 };
    lowtri_plan *plan = NULL;
    assert_int_equal(lowtri_plan_init(context, call, 1, sparse(scene, AMPLE), AMPLE, &plan, NULL),
                     status);
    assert_true(is_blank(scene, valid.out.data) && is_blank(scene, valid.lse));
    return status;
}

#define BAD(words, ...) REFUSES_CHANGE(try_attend, valid, words, __VA_ARGS__)

static lowtri_tensor zero_mask(lowtri_type type) {
    return (lowtri_tensor){.data = sparse(scene, 1024), .type = type};
}

static lowtri_tensor strided(lowtri_tensor tensor) {
    const bool is_cache = tensor.data == valid.k.data || tensor.data == valid.v.data;
    return with_strides(tensor, (is_cache ? key_shape : query_shape)(&valid, valid.width));
}

TEST(shapes_and_limits) {
    make_valid();
    BAD("batch", call.batch = -1);
    BAD("heads", call.heads = -4);
    BAD("kv_heads", call.kv_heads = 3);
    BAD("kv_heads", call.kv_heads = 8);
    BAD("kv_heads", call.kv_heads = -2);
    BAD("queries", call.queries = -1);
    BAD("queries", call.queries = LOWTRI_MAX_TOKENS + INT64_C(1));
    BAD("keys", call.keys = -1);
    BAD("2147483648", call.keys = LOWTRI_MAX_TOKENS + INT64_C(1));
    BAD("width", call.width = 0);
    BAD("width", call.width = LOWTRI_MAX_WIDTH + 1);
    BAD("value_width", call.value_width = -1);
    BAD("value_width", call.value_width = LOWTRI_MAX_WIDTH + 1);
    BAD("threads", call.threads = -1);
    BAD("threads", call.threads = LOWTRI_MAX_THREADS + 1);
    BAD("precision", call.precision = 4);
}

TEST(tensors) {
    make_valid();
    BAD("q.data", call.q.data = NULL);
    BAD("k.data", call.k.data = NULL);
    BAD("v.data", call.v.data = NULL);
    BAD("out.data", call.out.data = NULL);
    BAD("q.data", call.q.data = (const char *)call.q.data + 2);
    BAD("q.type", call.q.type = LOWTRI_Q8_0);
    BAD("k.type", call.k.type = LOWTRI_BOOL);
    BAD("v.type", call.v.type = -1);
    BAD("v.type", call.v.type = 99);
    BAD("out.type", call.out.type = LOWTRI_FP8);
    BAD("k.layout", call.k.layout = 4);
    BAD("k.token_stride", call.k = strided(call.k), call.k.token_stride = 126);
    BAD("width", call.k.type = LOWTRI_Q8_0, call.width = 16);
    BAD("width", call.v.type = LOWTRI_Q4_0, call.value_width = 31);
    BAD("k.element_stride", call.k = strided(call.k), call.k.type = LOWTRI_Q8_0,
        call.q.type = LOWTRI_F16, call.width = 64, call.value_width = 32);
    BAD("visible.type", call.visible = zero_mask(LOWTRI_F32));
    BAD("blocked.type", call.blocked = zero_mask(LOWTRI_F16));
    BAD("bias.type", call.bias = zero_mask(LOWTRI_BOOL));
}

TEST(sizes_and_strides_that_overflow) {
    make_valid();
    BAD("batch", call.batch = INT64_MAX);
    BAD("heads", call.heads = INT64_C(1) << 62);
    BAD("q", call.batch = call.queries = INT32_MAX, call.width = LOWTRI_MAX_WIDTH);
    BAD("k", call.k = strided(call.k), call.k.token_stride = INT64_C(1) << 62);
    BAD("v", call.v = strided(call.v), call.v.batch_stride = INT64_MIN);
    BAD("q", call.q = strided(call.q), call.q.batch_stride = -(INT64_C(1) << 60));
    BAD("out", call.out = strided(call.out), call.out.head_stride = INT64_MAX - 3);
    BAD("bias", call.bias = zero_mask(LOWTRI_F32), call.bias.layout = LOWTRI_STRIDED,
        call.bias.element_stride = INT64_C(1) << 61);
}

TEST(outputs_that_overlap) {
    make_valid();
    BAD("overlap", call.q = call.out);
    BAD("overlap", call.k.data = (const char *)call.out.data + 128);
    BAD("overlap", call.v.data = call.out.data);
    BAD("overlap", call.bias.data = call.out.data);
    BAD("lse", call.lse = (float *)call.q.data);
    BAD("lse", call.lse = (float *)call.out.data + 5);
    BAD("out", call.out = strided(call.out), call.out.head_stride = 0);
    BAD("out", call.out = strided(call.out), call.out.token_stride = 64);
    float *shared = sparse(scene, row_count(&valid) * 4);
    BAD("overlap", call.lse = shared, call.key_starts = (const int32_t *)shared);
    BAD("overlap", call.lse = shared, call.sinks = shared);
}

TEST(numbers_that_are_not_finite) {
    make_valid();
    BAD("scale", call.has_scale = true, call.scale = NAN);
    BAD("scale", call.has_scale = true, call.scale = INFINITY);
    BAD("softcap", call.softcap = NAN);
    BAD("softcap", call.softcap = INFINITY);
    BAD("softcap", call.softcap = -1);
    BAD("alibi_slopes", call.alibi_slopes = FLOATS(0, 0, 0, NAN));
    BAD("sinks", call.sinks = FLOATS(0, 0, NAN, 0));
    BAD("sinks", call.sinks = FLOATS(0, 0, INFINITY, 0));
    BAD("k_descale", call.k_descale = FLOATS(1, 1, 1, INFINITY));
    BAD("v_descale", call.v_descale = FLOATS(1, 1, 1, NAN));
    valid.bias = zero_mask(LOWTRI_F32);
    BAD("bias_scale", call.bias_scale = FLOATS(1, 1, 1, -INFINITY));
    BAD("mask_below", call.has_mask_below = true, call.mask_below = NAN);
}

TEST(rules_and_modifiers_without_their_rule) {
    make_valid();
    BAD("window_left", call.has_window_left = true, call.window_left = -1);
    BAD("window_right", call.has_window_right = true, call.window_right = -1);
    BAD("global_keys", call.has_window_left = true, call.global_keys = -1);
    BAD("chunk", call.chunk = -1);
    BAD("has_window_left", call.window_left = 4);
    BAD("has_window_right", call.window_right = 4);
    BAD("has_scale", call.scale = 0.5f);
    BAD("has_q_offset", call.q_offset = 1);
    BAD("global_keys", call.global_keys = 1);
    BAD("prefix_lens", call.prefix_lens = INTS(1, 1));
    BAD("bias_scale", call.bias_scale = FLOATS(1, 1, 1, 1));
    BAD("mask_below", call.has_mask_below = true);
    BAD("block_", call.block_rows = call.block_keys = 2);
    BAD("block_rows", call.block_mask = zero_mask(LOWTRI_BOOL), call.block_keys = 2);
    BAD("block_keys", call.block_mask = zero_mask(LOWTRI_BOOL), call.block_rows = 2);
    BAD("q_positions", call.key_positions = sparse(scene, 64));
    BAD("key_positions", call.q_positions = sparse(scene, 24));
    BAD("q_offsets", call.has_q_offset = true, call.q_offsets = INTS(0, 0));
}

TEST(dropout_needs_a_seed_which_may_be_zero) {
    make_valid();
    BAD("dropout_seed", call.dropout = 0.5F);
    valid.dropout = 0.5F;
    valid.has_dropout_seed = true;
    assert_matches_reference(&valid);
    valid.has_dropout_seed = false;
    valid.dropout_seed = 42;
    assert_matches_reference(&valid);
}

TEST(the_header_states_the_version_of_the_library) {
    char numbers[32];
    (void)snprintf(numbers, sizeof numbers, "%d.%d.%d", LOWTRI_VERSION_MAJOR, LOWTRI_VERSION_MINOR,
                   LOWTRI_VERSION_PATCH);
    lowtri_info info = {.size = sizeof info};
    assert_ok(lowtri_context_info(context, &info, &error));
    assert_string_equal(info.version, numbers);
}

TEST(lengths_name_their_sequence) {
    make_valid();
    BAD("cache_lens[1]", call.cache_lens = INTS(8, 9));
    BAD("cache_lens[0]", call.cache_lens = INTS(-1, 8));
    BAD("key_starts[1]", call.key_starts = INTS(0, -1));
    BAD("key_starts[1]", call.key_starts = INTS(0, 9));
    BAD("key_ends[1]", call.key_ends = INTS(0, 9));
    BAD("key_ends[0]", call.key_ends = INTS(-1, 8));
    BAD("q_lens[1]", call.q_lens = INTS(3, 4));
    BAD("q_lens[0]", call.q_lens = INTS(-1, 3));
    BAD("prefix_lens[1]", call.causal = true, call.prefix_lens = INTS(0, -1));
    BAD("cu_seqlens_q[0]", call.cu_seqlens_q = INTS(1, 2, 3));
    BAD("cu_seqlens_q[", call.cu_seqlens_q = INTS(0, 3, 2));
    BAD("cu_seqlens_q[2]", call.cu_seqlens_q = INTS(0, 2, 4));
    BAD("cu_seqlens_k[2]", call.cu_seqlens_k = INTS(0, 2, 9));
    BAD("cache_lens[0]", call.cu_seqlens_k = INTS(0, 2, 8), call.cache_lens = INTS(3, 3));
    BAD("visible", call.cu_seqlens_q = INTS(0, 1, 3), call.visible = zero_mask(LOWTRI_BOOL));
}

TEST(pages_name_their_sequence) {
    make_valid();
    BAD("pages", call.pages.page_size = 4);
    valid.pages = (lowtri_pages){.table = INTS(0, 1, 2, 3), .page_size = 4, .page_count = 4};
    assert_matches_reference(&valid);
    BAD("sequence 1", call.pages.table = INTS(0, 1, 2, 4));
    BAD("sequence 0", call.pages.table = INTS(0, -1, 2, 3));
    BAD("page_size", call.pages.page_size = 0);
    BAD("page_count", call.pages.page_count = -1);
    BAD("stride", call.pages.stride = 1);
    BAD("stride", call.pages.stride = INT64_MAX);
    BAD("cu_seqlens_k", call.cu_seqlens_k = INTS(0, 4, 8));
}

TEST(hosts_and_plans) {
    make_valid();
    REFUSES("context", lowtri_attend(NULL, &valid, &error));
    REFUSES("NULL", lowtri_attend(context, NULL, &error));
    REFUSES("runner", lowtri_attend_on(context, &valid, NULL, &error));
    lowtri_runner runner = {sizeof runner, NULL, NULL, 2};
    REFUSES("parallel_for", lowtri_attend_on(context, &valid, &runner, &error));
    runner = (lowtri_runner){sizeof runner, never_run, NULL, LOWTRI_MAX_THREADS + 1};
    REFUSES("threads", lowtri_attend_on(context, &valid, &runner, &error));

    size_t bytes = 0;
    REFUSES("workers", lowtri_plan_size(context, &valid, 0, &bytes, &error));
    REFUSES("workers", lowtri_plan_size(context, &valid, LOWTRI_MAX_THREADS + 1, &bytes, &error));
    REFUSES("bytes", lowtri_plan_size(context, &valid, 1, NULL, &error));
    assert_ok(lowtri_plan_size(context, &valid, 2, &bytes, &error));
    lowtri_plan *plan = NULL;
    void *memory = guarded(scene, (int64_t)bytes);
    REFUSES("bytes", lowtri_plan_init(context, &valid, 2, memory, bytes / 2, &plan, &error));
    REFUSES("memory", lowtri_plan_init(context, &valid, 2, NULL, bytes, &plan, &error));
    REFUSES("plan", lowtri_plan_init(context, &valid, 2, memory, bytes, NULL, &error));

    plan = new_plan(&valid, 2);
    const int64_t indices[][3] = {{-1, 0, 0}, {lowtri_plan_phases(plan), 0, 0},
                                  {0, -1, 0}, {0, lowtri_plan_tasks(plan, 0), 0},
                                  {0, 0, -1}, {0, 0, 2}};
    for (int64_t i = 0; i < COUNT(indices); i++)
        assert_int_equal(lowtri_plan_run(plan, indices[i][0], indices[i][1], indices[i][2]),
                         LOWTRI_INVALID_ARGUMENT);
    assert_true(is_blank(scene, valid.out.data));
}

TEST(descriptors_from_older_and_newer_headers) {
    make_valid();
    BAD("size", call.size = 0);
    BAD("size", call.size = SIZE_MAX);
    const struct result expected = attend(&valid);

    lowtri_attention older = valid;
    older.size = offsetof(lowtri_attention, precision);
    assert_ok(lowtri_attend(context, guarded_copy(scene, &older, (int64_t)older.size), &error));
    assert_same_bits(&valid, expected, take_result(scene, &valid));

    struct {
        lowtri_attention call;
        int64_t new_field;
    } newer = {valid, 0};
    newer.call.size = sizeof newer;
    assert_same_bits(&valid, expected, attend(&newer.call));
    newer.new_field = 1;
    assert_int_equal(try_attend(&newer.call), LOWTRI_UNSUPPORTED);
    assert_non_null(strstr(error.message, "unknown field"));
}

TEST(an_empty_batch_is_no_error) {
    make_valid();
    lowtri_attention call = valid;
    call.batch = 0;
    assert_ok(lowtri_attend(context, &call, &error));
    assert_true(is_blank(scene, valid.out.data));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(shapes_and_limits),
        CASE(tensors),
        CASE(sizes_and_strides_that_overflow),
        CASE(outputs_that_overlap),
        CASE(numbers_that_are_not_finite),
        CASE(rules_and_modifiers_without_their_rule),
        CASE(dropout_needs_a_seed_which_may_be_zero),
        CASE(the_header_states_the_version_of_the_library),
        CASE(lengths_name_their_sequence),
        CASE(pages_name_their_sequence),
        CASE(hosts_and_plans),
        CASE(descriptors_from_older_and_newer_headers),
        CASE(an_empty_batch_is_no_error),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
