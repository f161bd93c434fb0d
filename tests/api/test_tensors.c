/* The constructors of tensors, and the released meanings that they spare their users. */
#include <math.h>

#include "kernels/contract/formats.h"
#include "tests/api/harness.h"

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
    assert_output(&call, 2, 2);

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
    assert_output(&call, 2, 21);
    call.v = (lowtri_tensor){.data = call.v.data};
    assert_output(&call, 6, 17);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(a_row_has_the_bytes_that_the_header_states),
        CASE(a_row_that_cannot_be_has_no_bytes),
        CASE(a_strided_tensor_steps_over_its_elements),
        CASE(a_packed_tensor_has_its_heads_side_by_side),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
