/* Each query's keys, given outright: right under every other rule, at the cost of those keys. */
#include <string.h>

#include "tests/api/both_passes.h"
#include "tests/api/runners.h"

static lowtri_attention top_keys(int64_t queries, int64_t keys, int64_t count) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 2,
                             .heads = 8,
                             .kv_heads = 2,
                             .queries = queries,
                             .keys = keys,
                             .width = 32,
                             .threads = 1};
    add_plain_tensors(scene, &call);
    int32_t *indices = NEW(scene, int32_t, call.batch * queries * count);
    for (int64_t i = 0; i < call.batch * queries * count; i++)
        indices[i] = (int32_t)(random_bits(scene) % (uint64_t)keys);
    call.key_indices = (lowtri_indices){.data = indices, .count = count};
    return call;
}

TEST(order_repeats_and_padding_do_not_matter) {
    lowtri_attention call = top_keys(1, 8, 4), by_mask = call;
    call.key_indices.data = INTS(5, -1, 0, 5, -1, -1, -1, -1);
    by_mask.key_indices = (lowtri_indices){0};
    by_mask.visible =
        (lowtri_tensor){ARRAY(scene, uint8_t, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
                        LOWTRI_BOOL,
                        LOWTRI_STRIDED,
                        8,
                        0,
                        0,
                        1};
    assert_same_bits(&call, attend(&by_mask), attend(&call));
    assert_int_equal(counts_of(call).allowed_pairs, 2 * call.heads);
}

TEST(a_few_keys_of_many_cost_just_themselves) {
    for (int64_t queries = 1; queries <= 64; queries *= 8) {
        const lowtri_attention call = top_keys(queries, 2048, 64);
        assert_matches_reference(&call);
        assert_int_equal(trace.kernels.listed_pairs, counts_of(call).allowed_pairs);
        assert_int_equal(traced_pairs(), counts_of(call).allowed_pairs);
    }
}

TEST(most_of_the_keys_run_as_tiles) {
    const lowtri_attention call = top_keys(32, 300, 300);
    assert_matches_reference(&call);
    assert_int_equal(trace.kernels.listed_pairs, 0);
}

TEST(few_visible_keys_are_not_split) {
    lowtri_attention call = top_keys(1, 8192, 64);
    const int64_t heads = call.batch * call.kv_heads;
    assert_int_equal(lowtri_plan_tasks(new_plan(&call, 64), 1), heads);

    call.key_indices = (lowtri_indices){0};
    call.visible = (lowtri_tensor){
        memset(sparse(scene, call.keys), true, 100), LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, 0, 1};
    assert_true(lowtri_plan_tasks(new_plan(&call, 64), 0) > heads);
    call.most_visible_keys = 64; /* too few, which must hide nothing */
    assert_int_equal(lowtri_plan_tasks(new_plan(&call, 64), 0), heads);
    assert_matches_reference(&call);
}

TEST(a_plan_reads_them_anew_and_passes_over_strays) {
    const lowtri_attention call = top_keys(3, 700, 2);
    int32_t *indices = (int32_t *)call.key_indices.data;
    lowtri_plan *plan = new_plan(&call, 3);
    run_plan(&call, plan, SERIAL, 3);
    indices[0] = 699, indices[1] = 700, indices[2] = INT32_MIN;
    const struct result again = run_plan(&call, plan, REVERSED, 3);
    indices[1] = indices[2] = -1;
    assert_same_bits(&call, again, attend(&call));
}

static lowtri_status try_attend(const lowtri_attention *call) {
    const lowtri_status status = lowtri_attend(context, call, &error);
    assert_true(is_blank(scene, call->out.data));
    return status;
}

TEST(bad_indices_are_named) {
    const lowtri_attention valid = top_keys(1, 8, 2);
#define BAD(words, ...) REFUSES_CHANGE(try_attend, valid, words, __VA_ARGS__)
    BAD("key_indices has 8 at entry 1 of query 0, head 0, sequence 1; it must be below 8",
        call.key_indices.data = INTS(0, 7, -1, 8));
    BAD("key_indices has -2 at entry 0", call.key_indices.data = INTS(-2, 0, 0, 0));
    BAD("has 3 at entry 0 of query 0, head 0, sequence 1; it must be below 3",
        call.key_indices.data = INTS(2, 0, 3, 0), call.key_indices.block_keys = 3);
    BAD("key_indices.count", call.key_indices.count = 0);
    BAD("key_indices.heads is 3", call.key_indices.heads = 3);
    BAD("key_indices.block_keys", call.key_indices.block_keys = -1);
    BAD("key_indices.data is NULL", call.key_indices.data = NULL);
    BAD("key_indices", call.key_indices.data = call.out.data);
    BAD("most_visible_keys", call.most_visible_keys = -1);
}

static void check_forward(void) {
    lowtri_attention call = random_call(scene, SMALL_WORK);
    add_random_indices(scene, &call);
    if (one_in(scene, 3)) add_training_rules(scene, &call);
    if (one_in(scene, 4)) make_reproducible(scene, &call);
    call.threads = 1;
    const struct result first = attend(&call);
    assert_close(&call, first, reference(scene, &call));
    assert_int_equal(traced_pairs(), counts_of(call).computed_pairs);
    assert_same_bits(&call, first, run_plan(&call, new_plan(&call, 5), THREADED, 5));
}

TEST(indices_follow_every_rule) {
    for_random_cases(150, check_forward);
}

static void check_backward(void) {
    lowtri_attention call = random_training_call(SMALL_WORK / 2);
    add_random_indices(scene, &call);
    const lowtri_gradients gradients = random_gradients(scene, &call);
    assert_right_gradients(&call, &gradients, differentiate(&call, &gradients));
}

TEST(gradients_follow_the_indices) {
    for_random_cases(50, check_backward);
}

TEST(weights_lie_on_the_named_keys) {
    lowtri_attention call = top_keys(1, 70, 2);
    call.key_indices.data = INTS(0, 1, 69, -1);
    float *weights = NEW(scene, float, call.keys);
    assert_ok(lowtri_weights(context, &call, &(lowtri_row){1, 5, 0}, 1, weights, &error));
    for (int64_t key = 0; key < call.keys; key++) assert_near(weights[key], key == 69, 1e-6);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(order_repeats_and_padding_do_not_matter),
        CASE(a_few_keys_of_many_cost_just_themselves),
        CASE(most_of_the_keys_run_as_tiles),
        CASE(few_visible_keys_are_not_split),
        CASE(a_plan_reads_them_anew_and_passes_over_strays),
        CASE(bad_indices_are_named),
        CASE(indices_follow_every_rule),
        CASE(gradients_follow_the_indices),
        CASE(weights_lie_on_the_named_keys),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
