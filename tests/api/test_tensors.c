/* The constructors of tensors, and the refusal of what was left out without them. */
#include <math.h>

#include "kernels/contract/formats.h"
#include "tests/api/both_passes.h"

TEST(a_row_has_the_bytes_that_the_header_states) {
    const int64_t bytes_of_32[TYPE_COUNT] = {
        [LOWTRI_F32] = 128, [LOWTRI_F16] = 64,  [LOWTRI_BF16] = 64,  [LOWTRI_Q8_0] = 34,
        [LOWTRI_Q4_0] = 18, [LOWTRI_FP8] = 32,  [LOWTRI_BOOL] = 32,  [LOWTRI_Q4_1] = 20,
        [LOWTRI_Q5_0] = 22, [LOWTRI_Q5_1] = 24, [LOWTRI_IQ4_NL] = 18};
    for (int32_t type = 0; type < TYPE_COUNT; type++)
        assert_int_equal(lowtri_row_bytes(type, 96), 3 * bytes_of_32[type]);
    assert_int_equal(lowtri_row_bytes(LOWTRI_F16, 7), 14);
    assert_int_equal(lowtri_row_bytes(LOWTRI_F32, INT32_MAX), INT64_C(4) * INT32_MAX);
}

TEST(a_row_that_cannot_be_has_no_bytes) {
    assert_int_equal(lowtri_row_bytes(LOWTRI_Q8_0, 48), 0);
    assert_int_equal(lowtri_row_bytes(LOWTRI_F32, -4), 0);
    assert_int_equal(lowtri_row_bytes(LOWTRI_F32, INT64_MAX), 0);
    assert_int_equal(lowtri_row_bytes(-1, 32), 0);
    assert_int_equal(lowtri_row_bytes(TYPE_COUNT, 32), 0);
}

/* Every score is zero, so each output is the mean of its head's values. */
static lowtri_attention mean_of_values(int64_t heads, int64_t keys, int64_t width) {
    static const float zeros[16];
    return (lowtri_attention){.size = sizeof(lowtri_attention),
                              .batch = 1,
                              .heads = heads,
                              .queries = 1,
                              .keys = keys,
                              .width = width,
                              .q.data = zeros,
                              .k.data = zeros,
                              .out.data = NEW(scene, float, 16)};
}

static void assert_output(const lowtri_attention *call, float first, float second) {
    assert_ok(lowtri_attend(context, call, &error));
    assert_near(((const float *)call->out.data)[0], first, 0);
    assert_near(((const float *)call->out.data)[1], second, 0);
}

TEST(a_strided_tensor_steps_over_its_elements) {
    lowtri_attention call = mean_of_values(1, 2, 2);
    call.v = lowtri_strided(FLOATS(1, 10, NAN, 3, 30), LOWTRI_F32, 0, 0, 12);
    assert_output(&call, 2, 20);
    call.v.element_stride = 0;
    REFUSES("v.element_stride is 0, which would repeat each row's first element; set it to 4",
            lowtri_attend(context, &call, &error));

    const lowtri_tensor blocks = lowtri_strided(NULL, LOWTRI_Q5_1, 1, 2, 3);
    assert_true(blocks.batch_stride == 1 && blocks.head_stride == 2 && blocks.token_stride == 3);
    assert_int_equal(blocks.element_stride, 24);
    call.v = lowtri_strided(call.v.data, 99, 0, 0, 12);
    REFUSES("v.type is 99", lowtri_attend(context, &call, &error));
}

TEST(a_packed_tensor_has_its_heads_side_by_side) {
    lowtri_attention call = mean_of_values(2, 2, 1);
    call.cu_seqlens_k = INTS(0, 2);
    call.v = lowtri_packed(FLOATS(1, 11, 3, 31), LOWTRI_F32);
    call.k.layout = LOWTRI_TOKEN_MAJOR;
    assert_output(&call, 2, 21);
    call.v.layout = LOWTRI_HEAD_MAJOR;
    assert_output(&call, 6, 17);
    call.v.layout = LOWTRI_LAYOUT_UNSET;
    REFUSES("v.layout must be set: LOWTRI_TOKEN_MAJOR", lowtri_attend(context, &call, &error));
}

TEST(what_makes_no_difference_may_be_left_out) {
    lowtri_attention call = mean_of_values(2, 2, 1);
    call.v = (lowtri_tensor){FLOATS(1, 3, 11, 31), LOWTRI_F32, LOWTRI_STRIDED, 0, 8, 4, 0};
    assert_output(&call, 2, 21);

    call = mean_of_values(1, 2, 2);
    call.cu_seqlens_k = INTS(0, 2);
    call.v.data = FLOATS(1, 10, 3, 30);
    assert_output(&call, 2, 20);
}

/* Each tensor in turn, which is valid as it stands. */
#define REFUSES_EACH_OMISSION(run, is_packed, ...)                  \
    do {                                                            \
        lowtri_tensor *const tensors[] = {__VA_ARGS__, NULL};       \
        for (lowtri_tensor *const *each = tensors; *each; each++) { \
            const lowtri_tensor valid = **each;                     \
            assert_ok(run);                                         \
            (*each)->layout = LOWTRI_STRIDED;                       \
            REFUSES("element_stride is 0", run);                    \
            (*each)->layout = LOWTRI_LAYOUT_UNSET;                  \
            if (is_packed) REFUSES("layout must be set", run);      \
            **each = valid;                                         \
        }                                                           \
    } while (0)

TEST(every_function_refuses_those_omissions) {
    lowtri_attention call = {
        .size = sizeof call, .batch = 1, .heads = 2, .queries = 3, .keys = 3, .width = 4};
    call.cu_seqlens_q = call.cu_seqlens_k = INTS(0, 3);
    add_plain_tensors(scene, &call);
    REFUSES_EACH_OMISSION(lowtri_attend(context, &call, &error), true, &call.q, &call.k, &call.v,
                          &call.out);

    lowtri_gradients gradients = plain_gradients(&call);
    REFUSES_EACH_OMISSION(lowtri_backward(context, &call, &gradients, &error), true,
                          &gradients.d_out, &gradients.d_q, &gradients.d_k, &gradients.d_v);

    lowtri_append append = {.size = sizeof append,
                            .batch = 1,
                            .kv_heads = 2,
                            .tokens = 3,
                            .keys = 3,
                            .width = 4,
                            .k = call.k,
                            .v = call.v,
                            .k_cache = gradients.d_k,
                            .v_cache = gradients.d_v,
                            .cache_lens = INTS(3),
                            .cu_seqlens = INTS(0, 3)};
    REFUSES_EACH_OMISSION(lowtri_cache_append(context, &append, &error), true, &append.k,
                          &append.v);
    REFUSES_EACH_OMISSION(lowtri_cache_append(context, &append, &error), false, &append.k_cache,
                          &append.v_cache);

    lowtri_part part = {call.out, call.lse};
    lowtri_merge merge = {.size = sizeof merge,
                          .batch = 1,
                          .heads = 2,
                          .queries = 3,
                          .value_width = 4,
                          .parts = &part,
                          .part_count = 1,
                          .out = gradients.d_q};
    REFUSES_EACH_OMISSION(lowtri_merge_parts(context, &merge, &error), false, &part.out,
                          &merge.out);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(a_row_has_the_bytes_that_the_header_states),
        CASE(a_row_that_cannot_be_has_no_bytes),
        CASE(a_strided_tensor_steps_over_its_elements),
        CASE(a_packed_tensor_has_its_heads_side_by_side),
        CASE(what_makes_no_difference_may_be_left_out),
        CASE(every_function_refuses_those_omissions),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
