/* The AMX engine on its model: its edges, its manners, and that the checks would catch it. */
#include "dispatch/api/context.h"
#include "tests/amx/model.h"
#include "tests/api/both_passes.h"

static int requests;
static bool grants;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's --wrap sets the name */
bool __wrap_lowtri_request_tiles(void) {
    requests++;
    return grants;
}

static lowtri_attention bf16_call(int64_t queries, int64_t keys, int64_t width) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = queries,
                             .keys = keys,
                             .width = width,
                             .causal = true,
                             .threads = 1};
    call.q.type = call.k.type = call.v.type = call.out.type = LOWTRI_BF16;
    add_plain_tensors(scene, &call);
    return call;
}

static bool is_right(const lowtri_attention *call) {
    const struct result result = attend(call);
    return is_close(call, &result, reference(scene, call));
}

static void check_edges(void) {
    lowtri_attention call =
        bf16_call(choose(scene, 1, 70), choose(scene, 70, 200), choose(scene, 1, 130));
    call.has_window_left = one_in(scene, 2);
    call.window_left = call.has_window_left ? (int32_t)choose(scene, 0, 90) : 0;
    force_algorithm(ALGORITHM_PREFILL);
    model_products = 0;
    assert_true(is_right(&call));
    assert_true(model_products > 0);
    assert_false(model_is_configured());
}

TEST(every_edge_of_a_tile_is_right_and_the_tiles_are_released) {
    for_random_cases(150, check_edges);
}

TEST(each_planted_fault_of_layout_is_caught) {
    const lowtri_attention call = bf16_call(64, 64, 64);
    for (planted_fault = NO_FAULT; planted_fault < FAULT_COUNT; planted_fault++)
        assert_int_equal(is_right(&call), planted_fault == NO_FAULT);
    planted_fault = NO_FAULT;
}

/* A tier that needs tiles, and whose base has no bf16 products but the f32 ones. */
static void force_a_tier_that_asks(void) {
    static struct kernel_set asking, base;
    asking = base = *lowtri_context_kernels(context);
    base.prefill_engines[ENGINE_BF16] = base.prefill_engines[ENGINE_F32];
    asking.without_tiles = &base;
    force_tiling(
        (struct tiling){.kernels = &asking, .query_tile = TILE_STEP, .key_tile = TILE_STEP});
    requests = 0;
    model_products = 0;
}

TEST(tiles_are_asked_for_only_by_a_call_that_uses_them) {
    force_a_tier_that_asks();
    grants = true;
    lowtri_attention prompt = bf16_call(64, 64, 32), step = bf16_call(1, 300, 32);
    counts_of(prompt);
    assert_true(is_right(&step));
    prompt.precision = LOWTRI_PRECISION_F32;
    assert_true(is_right(&prompt));
    assert_int_equal(requests + model_products, 0);
    prompt.precision = LOWTRI_PRECISION_DEFAULT;
    assert_true(is_right(&prompt));
    assert_true(requests > 0 && model_products > 0);
}

TEST(both_passes_carry_on_if_they_are_refused) {
    force_a_tier_that_asks();
    grants = false;
    const lowtri_attention call = bf16_call(64, 64, 32);
    assert_true(is_right(&call));
    const lowtri_gradients gradients = plain_gradients(&call);
    assert_right_gradients(&call, &gradients, differentiate(&call, &gradients));
    assert_true(requests > 0);
    assert_int_equal(model_products, 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(every_edge_of_a_tile_is_right_and_the_tiles_are_released),
        CASE(each_planted_fault_of_layout_is_caught),
        CASE(tiles_are_asked_for_only_by_a_call_that_uses_them),
        CASE(both_passes_carry_on_if_they_are_refused),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
