/* Masks that scatter a query's keys: it costs those keys, under every other rule. */
#include <math.h>
#include <string.h>

#include "tests/api/runners.h"

enum { KEYS = 2048, WIDTH = 32, SLOTS = 8 };

static lowtri_attention plain_call(int64_t queries) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 8,
                             .kv_heads = 2,
                             .queries = queries,
                             .keys = KEYS,
                             .width = WIDTH,
                             .threads = 1};
    add_plain_tensors(scene, &call);
    return call;
}

/* Shows one key in `odds`, at random. Each run of `heads_alike` heads sees the same. */
static lowtri_tensor random_keys(const lowtri_attention *call, int64_t odds, int64_t heads_alike) {
    const struct shape shape = mask_shape(call);
    const int64_t plane = shape.tokens * shape.width;
    uint8_t *entries = NEW(scene, uint8_t, shape.heads * plane);
    for (int64_t i = 0; i < shape.heads * plane; i++)
        entries[i] = i / plane % heads_alike ? entries[i - plane] : random_bits(scene) % odds == 0;
    return (lowtri_tensor){entries, LOWTRI_BOOL, LOWTRI_STRIDED, 0, plane, shape.width, 1};
}

static void assert_costs_its_keys(const lowtri_attention *call) {
    assert_matches_reference(call);
    const lowtri_counts counts = counts_of(*call);
    assert_int_equal(trace.kernels.listed_pairs, counts.allowed_pairs);
    assert_int_equal(traced_pairs(), counts.allowed_pairs);
    assert_int_equal(counts.computed_pairs, counts.allowed_pairs);
}

TEST(top_keys_cost_just_themselves) {
    for (int64_t queries = 1; queries <= 64; queries *= 4) {
        lowtri_attention call = plain_call(queries);
        for (int64_t heads_alike = 1; heads_alike <= call.heads; heads_alike *= 2) {
            call.visible = random_keys(&call, 32, heads_alike);
            assert_costs_its_keys(&call);
        }
    }
}

TEST(interleaved_slots_cost_their_own_keys) {
    lowtri_attention call = plain_call(SLOTS);
    float *bias = NEW(scene, float, SLOTS *KEYS);
    int32_t *slots = NEW(scene, int32_t, KEYS);
    for (int64_t i = 0; i < SLOTS * KEYS; i++) bias[i] = i % SLOTS == i / KEYS ? 0 : -INFINITY;
    for (int32_t key = 0; key < KEYS; key++) slots[key] = key % SLOTS;
    lowtri_attention by_segments = call;
    by_segments.q_segments = by_segments.key_segments = slots;
    assert_costs_its_keys(&by_segments);
    call.bias = (lowtri_tensor){bias, LOWTRI_F32,           LOWTRI_STRIDED, 0,
                                0,    KEYS * sizeof(float), sizeof(float)};
    assert_costs_its_keys(&call);
}

TEST(keys_that_queries_share_are_not_listed) {
    for (int64_t queries = 1; queries <= 64; queries *= 4) {
        lowtri_attention call = plain_call(queries);
        uint8_t *steps = memset(sparse(scene, KEYS + queries), true, KEYS - 300);
        call.visible = (lowtri_tensor){steps + queries, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, -1, 1};
        assert_matches_reference(&call);
        assert_int_equal(trace.kernels.listed_pairs, 0);
    }
}

TEST(a_window_is_not_taken_for_scattered_at_its_corners) {
    lowtri_attention call = plain_call(KEYS);
    call.heads = call.kv_heads;
    for (int64_t window = 4; window <= 512; window += window / 2) {
        uint8_t *band = sparse(scene, 2 * KEYS);
        memset(band + KEYS + 1 - window, true, (size_t)window);
        call.visible = (lowtri_tensor){band + KEYS, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, -1, 1};
        attend(&call);
        assert_int_equal(trace.kernels.listed_pairs, 0);
    }
}

TEST(a_mask_gives_the_same_bits_for_each_head_as_broadcast) {
    for (int64_t queries = 1; queries <= 64; queries *= 8) {
        lowtri_attention call = plain_call(queries);
        call.visible = random_keys(&call, 16, call.heads);
        const struct result each = attend(&call);
        call.visible.head_stride = 0;
        assert_same_bits(&call, each, attend(&call));
        assert_true(trace.kernels.listed_pairs > 0);
    }
}

TEST(heads_that_lie_apart_stream_a_list_together) {
    lowtri_attention call = plain_call(1);
    call.kv_heads = call.heads;
    call.keys = 4 * KEYS;
    add_plain_tensors(scene, &call);
    call.visible = random_keys(&call, 16, call.heads);
    const struct result each = attend(&call);
    const int64_t starts_of_each = trace.kernels.listed_starts;
    assert_costs_its_keys(&call);

    call.visible.head_stride = 0;
    assert_same_bits(&call, each, attend(&call));
    assert_true(2 * trace.kernels.listed_starts <= starts_of_each);
    assert_costs_its_keys(&call);
}

TEST(a_plan_chooses_anew_on_each_run) {
    lowtri_attention call = plain_call(20);
    call.visible = random_keys(&call, 1, call.heads);
    lowtri_plan *plan = new_plan(&call, 3);
    run_plan(&call, plan, SERIAL, 3);
    memcpy((void *)call.visible.data, random_keys(&call, 16, call.heads).data,
           (size_t)(call.heads * call.visible.head_stride));
    const struct result again = run_plan(&call, plan, REVERSED, 3);
    assert_same_bits(&call, again, attend(&call));
    assert_true(trace.kernels.listed_pairs > 0);
}

static int64_t cases, listed_cases;

static void check_under_random_rules(void) {
    lowtri_attention call = {.size = sizeof call, .batch = PICK(scene, 1, 2)};
    call.kv_heads = PICK(scene, 1, 2, 3, 13); /* the last are enough to share jobs */
    call.heads = call.kv_heads * (call.kv_heads > 3 ? PICK(scene, 1, 2) : PICK(scene, 1, 3, 4, 20));
    call.queries = choose(scene, 1, PICK(scene, 1, 8, 200 / call.heads));
    call.keys = choose(scene, 600, 2500);
    call.width = PICK(scene, 9, 32);
    add_random_lengths(scene, &call);
    add_random_rules(scene, &call);
    add_random_tensors(scene, &call);
    if (one_in(scene, 3)) add_training_rules(scene, &call);
    call.visible =
        random_keys(&call, PICK(scene, 4, 16, 100), PICK(scene, 1, call.heads / call.kv_heads));
    if (one_in(scene, 2)) call.visible.head_stride = 0;
    sometimes_force_an_engine();

    call.threads = 1;
    const struct result first = attend(&call);
    assert_close(&call, first, reference(scene, &call));
    assert_int_equal(traced_pairs(), counts_of(call).computed_pairs);
    cases++;
    listed_cases += trace.kernels.listed_pairs > 0;
    call.threads = (int32_t)choose(scene, 2, MOST_THREADS);
    assert_same_bits(&call, first, attend(&call));
}

TEST(lists_follow_every_rule_on_any_threads) {
    for_random_cases(120, check_under_random_rules);
    assert_true(listed_cases >= cases / 4);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(top_keys_cost_just_themselves),
        CASE(interleaved_slots_cost_their_own_keys),
        CASE(keys_that_queries_share_are_not_listed),
        CASE(a_window_is_not_taken_for_scattered_at_its_corners),
        CASE(a_mask_gives_the_same_bits_for_each_head_as_broadcast),
        CASE(heads_that_lie_apart_stream_a_list_together),
        CASE(a_plan_chooses_anew_on_each_run),
        CASE(lists_follow_every_rule_on_any_threads),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
