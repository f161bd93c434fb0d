/* Keys that several sequences share are read once, whatever else differs between them. */
#include <string.h>

#include "tests/api/runners.h"

enum { PAGE = 16, PAGES = 64, KEYS = PAGE * PAGES };

static lowtri_attention step(int64_t batch) {
    return (lowtri_attention){.size = sizeof(lowtri_attention),
                              .batch = batch,
                              .heads = 4,
                              .kv_heads = 2,
                              .queries = 1,
                              .keys = KEYS,
                              .width = 32,
                              .causal = true,
                              .threads = 1};
}

/* Each sequence has pages of its own. */
static lowtri_attention paged_step(int64_t batch) {
    lowtri_attention call = step(batch);
    int32_t *table = NEW(scene, int32_t, batch * PAGES);
    for (int32_t i = 0; i < batch * PAGES; i++) table[i] = i;
    call.pages = (lowtri_pages){table, PAGES, PAGE, batch * PAGES};
    add_plain_tensors(scene, &call);
    return call;
}

static void copy_pages(const lowtri_attention *call, int64_t to, int64_t from, int64_t first,
                       int64_t end) {
    int32_t *table = (int32_t *)call->pages.table;
    const int64_t stride = page_stride_of(call);
    for (int64_t i = first; i < end; i++) table[to * stride + i] = table[from * stride + i];
}

/* `keys` counts each shared key once for every sequence that has it. */
static void assert_shares(const lowtri_attention *call, int64_t keys) {
    assert_matches_reference(call);
    assert_int_equal(trace.shared_keys, keys);
    const lowtri_counts counts = counts_of(*call);
    assert_int_equal(counts.shared_pairs, keys * call->heads);
    assert_int_equal(counts.computed_pairs, traced_pairs());
}

TEST(a_run_of_pages_is_read_once_wherever_it_lies) {
    static const int64_t runs[][2] = {{0, 64}, {0, 50}, {0, 17}, {5, 41}, {46, 64}};
    for (int64_t i = 0; i < COUNT(runs); i++) {
        const lowtri_attention call = paged_step(4);
        for (int64_t to = 1; to < 4; to++) copy_pages(&call, to, 0, runs[i][0], runs[i][1]);
        assert_shares(&call, 4 * PAGE * (runs[i][1] - runs[i][0]));
    }
}

TEST(each_prompt_gets_a_pool_of_its_own) {
    const lowtri_attention call = paged_step(6);
    for (int64_t to = 1; to < 6; to++) copy_pages(&call, to, 0, 0, 3); /* too short to share */
    copy_pages(&call, 3, 0, 0, 60);
    copy_pages(&call, 4, 1, 0, 40);
    copy_pages(&call, 5, 1, 0, 48);
    assert_shares(&call, PAGE * (2 * 60 + 3 * 40));
}

TEST(a_batch_stride_of_zero_shares_up_to_the_shortest) {
    lowtri_attention call = step(3);
    add_plain_tensors(scene, &call);
    call.k = with_strides(call.k, key_shape(&call, call.width));
    call.v = with_strides(call.v, key_shape(&call, call.width));
    call.k.batch_stride = 0;
    assert_shares(&call, 0);
    call.v.batch_stride = 0;
    assert_shares(&call, 3 * (int64_t)KEYS);
    call.cache_lens = INTS(1000, 901, 1024);
    assert_shares(&call, 3 * INT64_C(901));
    call.reproducible = true;
    assert_shares(&call, 0);
}

TEST(a_long_batch_shares_in_several_pools) {
    lowtri_attention call = step(1);
    call.keys = 256;
    call.heads = call.kv_heads = 1;
    add_plain_tensors(scene, &call);
    const lowtri_tensor k = with_strides(call.k, key_shape(&call, call.width));
    const lowtri_tensor v = with_strides(call.v, key_shape(&call, call.width));
    call.batch = 300;
    add_plain_tensors(scene, &call);
    call.k = k, call.v = v;
    call.k.batch_stride = call.v.batch_stride = 0;
    assert_shares(&call, call.batch * call.keys);
}

TEST(a_sequence_that_shares_nothing_keeps_its_bits) {
    const lowtri_attention call = paged_step(3);
    const struct result apart = attend(&call);
    assert_int_equal(trace.shared_keys, 0);
    copy_pages(&call, 2, 0, 0, 50);
    const struct result beside = attend(&call);
    assert_true(trace.shared_keys > 0);
    assert_same_bits(&call, rows_of(apart, call.heads, call.heads),
                     rows_of(beside, call.heads, call.heads));
}

static void share_at_random(lowtri_attention *call) {
    if (!call->pages.table) {
        call->k = with_strides(call->k, key_shape(call, call->width));
        call->v = with_strides(call->v, key_shape(call, value_width_of(call)));
        call->k.batch_stride = call->v.batch_stride = 0;
        store_inputs(scene, call);
        return;
    }
    for (int64_t to = 1; to < call->batch; to++) {
        const int64_t from = choose(scene, 0, to - 1), own = sequence_of(call, to).filled_keys,
                      theirs = sequence_of(call, from).filled_keys;
        const int64_t pages = (own < theirs ? own : theirs) / call->pages.page_size;
        copy_pages(call, to, from, choose(scene, 0, PICK(scene, 0, pages / 3)),
                   pages - choose(scene, 0, pages / 4));
    }
}

static int64_t cases, shared_cases;

static void check_under_random_rules(void) {
    lowtri_attention call = {.size = sizeof call, .batch = PICK(scene, 2, 3, 5, 12)};
    call.kv_heads = PICK(scene, 1, 2);
    call.heads = call.kv_heads * PICK(scene, 1, 1, 3, 4);
    call.queries = PICK(scene, 1, 1, 2, 5, call.batch < 5 ? 9 : 1);
    call.keys = choose(scene, 400, 1400);
    call.width = PICK(scene, 9, 32);
    add_random_lengths(scene, &call);
    if (!call.cu_seqlens_k && !call.pages.table && one_in(scene, 2)) add_random_pages(scene, &call);
    add_random_rules(scene, &call);
    add_random_tensors(scene, &call);
    if (!one_in(scene, 4)) call.k_descale = call.v_descale = NULL, store_inputs(scene, &call);
    if (one_in(scene, 6)) add_training_rules(scene, &call);
    if (!call.cu_seqlens_k) share_at_random(&call);
    sometimes_force_an_engine();

    call.threads = 1;
    const struct result first = attend(&call);
    assert_close(&call, first, reference(scene, &call));
    assert_int_equal(traced_pairs(), counts_of(call).computed_pairs);
    cases++;
    shared_cases += trace.shared_keys > 0;
    call.threads = (int32_t)choose(scene, 2, MOST_THREADS);
    assert_same_bits(&call, first, attend(&call));
    if (forced_tiling()) return;
    lowtri_plan *plan = new_plan(&call, 5);
    assert_same_bits(&call, first, run_plan(&call, plan, THREADED, 5));
    assert_same_bits(&call, first, run_plan(&call, plan, REVERSED, 5));
}

TEST(pools_follow_every_rule_on_any_threads) {
    for_random_cases(200, check_under_random_rules);
    assert_true(shared_cases >= cases / 5);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(a_run_of_pages_is_read_once_wherever_it_lies),
        CASE(each_prompt_gets_a_pool_of_its_own),
        CASE(a_batch_stride_of_zero_shares_up_to_the_shortest),
        CASE(a_long_batch_shares_in_several_pools),
        CASE(a_sequence_that_shares_nothing_keeps_its_bits),
        CASE(pools_follow_every_rule_on_any_threads),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
