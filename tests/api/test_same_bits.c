/* A sequence's result depends on nothing but the sequence. */
#include <pthread.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "tests/api/runners.h"

static const int32_t thread_counts[] = {1, 2, 3, MOST_THREADS};

static void check_threads(void) {
    lowtri_attention call = random_call(scene, LARGE_WORK);
    sometimes_force_an_engine();
    const struct result first = attend(&call);
    for (int64_t i = 0; i < COUNT(thread_counts); i++) {
        call.threads = thread_counts[i];
        assert_same_bits(&call, first, attend(&call));
    }
}

TEST(whatever_the_thread_count) {
    for_random_cases(30, check_threads);
}

static void check_hosts(void) {
    const lowtri_attention call = random_call(scene, one_in(scene, 3) ? LARGE_WORK : SMALL_WORK);
    const struct result first = attend(&call);
    for (enum host host = 0; host < HOSTS; host++) {
        const int64_t threads = thread_counts[choose(scene, 0, COUNT(thread_counts) - 1)];
        assert_same_bits(&call, first, attend_on(&call, host, threads));
        assert_same_bits(&call, first, run_plan(&call, new_plan(&call, threads), host, threads));
    }
}

TEST(whatever_the_host_and_api_level) {
    for_random_cases(30, check_hosts);
}

/* Its memory ends at a guard page, or nearly. */
TEST(a_plan_of_nothing_but_padding_has_room_to_blank_it) {
    for (int64_t width = 64; width <= LOWTRI_MAX_WIDTH; width *= 2) {
        lowtri_attention call = {.size = sizeof call,
                                 .batch = 1,
                                 .heads = 2,
                                 .queries = 3,
                                 .keys = 5,
                                 .width = 8,
                                 .value_width = width,
                                 .q_lens = INTS(0)};
        add_plain_tensors(scene, &call);
        for (int64_t workers = 1; workers <= 3; workers++)
            assert_close(&call, run_plan(&call, new_plan(&call, workers), SERIAL, workers),
                         reference(scene, &call));
    }
}

static void reverse_keys(const lowtri_attention *call, lowtri_tensor mask) {
    if (!mask.data) return;
    float *values = NEW(scene, float, call->keys);
    for (int64_t row = 0; row < call->queries; row++) {
        const struct line line = line_at(mask, mask_shape(call), 0, 0, row);
        for (int64_t i = 0; i < call->keys; i++) values[i] = (float)load(line, call->keys - 1 - i);
        store(line, values, call->keys);
    }
}

static void check_second_run(void) {
    const lowtri_attention call = random_call(scene, SMALL_WORK);
    lowtri_plan *plan = new_plan(&call, 3);
    run_plan(&call, plan, SERIAL, 3);
    store_inputs(scene, &call);
    reverse_keys(&call, call.visible);
    reverse_keys(&call, call.blocked);
    reverse_keys(&call, call.bias);
    const struct result again = run_plan(&call, plan, REVERSED, 3);
    assert_same_bits(&call, again, attend(&call));
}

TEST(a_plan_runs_again_on_new_contents) {
    for_random_cases(30, check_second_run);
}

static void check_tilings(void) {
    const lowtri_attention call = random_call(scene, LARGE_WORK / 2);
    struct tiling tiling = random_tiling(scene, lowtri_context_kernels(context));
    tiling.computes_hidden = false;
    force_tiling(tiling);
    const struct result first = attend(&call);

    struct tiling other = random_tiling(scene, tiling.kernels);
    other.computes_hidden = false;
    other.key_tile = tiling.key_tile;
    force_tiling(other);
    assert_same_bits(&call, first, attend(&call));
}

TEST(whatever_the_tiling_but_for_its_key_tile) {
    for_random_cases(30, check_tilings);
}

static lowtri_tensor contiguous_copy(lowtri_tensor tensor, struct shape shape) {
    const lowtri_tensor copy = plain_tensor(scene, tensor.type, shape);
    for (int64_t row = 0; row < shape.batch * shape.heads * shape.tokens; row++) {
        const int64_t plane = row / shape.tokens, token = row % shape.tokens;
        const int64_t batch = plane / shape.heads, head = plane % shape.heads;
        const struct line from = line_at(tensor, shape, batch, head, token);
        const struct line to = line_at(copy, shape, batch, head, token);
        for (int64_t unit = 0; unit < unit_count(tensor.type, shape.width); unit++)
            memcpy(to.data + unit * to.stride, from.data + unit * from.stride, to.stride);
    }
    return copy;
}

static void assert_same_bits_when_contiguous(const lowtri_attention *call) {
    lowtri_attention plain = *call;
    plain.q = contiguous_copy(call->q, query_shape(call, call->width));
    plain.k = contiguous_copy(call->k, key_shape(call, call->width));
    plain.v = contiguous_copy(call->v, key_shape(call, value_width_of(call)));
    const struct result strided = attend(call);
    assert_same_bits(call, strided, attend(&plain));
}

static void check_strides(void) {
    const lowtri_attention call = random_call(scene, SMALL_WORK);
    sometimes_force_an_engine();
    assert_same_bits_when_contiguous(&call);
}

TEST(whatever_the_strides) {
    for_random_cases(60, check_strides);

    for (int32_t type = LOWTRI_Q8_0; type < TYPE_COUNT; type++) {
        if (!is_blocked(type)) continue;
        lowtri_attention call = {.size = sizeof call,
                                 .batch = 1,
                                 .heads = 2,
                                 .queries = 1,
                                 .keys = 90,
                                 .width = 128,
                                 .k.type = type,
                                 .precision = LOWTRI_PRECISION_FAST};
        add_plain_tensors(scene, &call);
        call.k = with_strides(call.k, key_shape(&call, call.width));
        call.k.token_stride = stored_unit_bytes(type);
        call.k.element_stride = call.keys * stored_unit_bytes(type);
        assert_same_bits_when_contiguous(&call);
    }
}

static void move_origin(lowtri_tensor *tensor, struct shape shape, int64_t batch, int64_t token) {
    if (!tensor->data) return;
    *tensor = with_strides(*tensor, shape);
    tensor->data = line_at(*tensor, shape, batch, 0, token).data;
}

#define ADVANCE(array, count) ((array) = (array) ? (array) + (count) : NULL)

/* One sequence as a call of its own: unpacked, and without its padding where that moves nothing. */
static lowtri_attention alone(const lowtri_attention *call, int64_t index) {
    const struct sequence sequence = sequence_of(call, index);
    lowtri_attention one = *call;
    one.batch = 1;
    one.queries = call->cache_lens ? sequence.live_queries : sequence.queries;
    one.keys = call->key_starts || call->key_ends || call->prefix_lens ? sequence.keys
                                                                       : sequence.filled_keys;
    one.cu_seqlens_q = one.cu_seqlens_k = NULL;

    const int64_t key_batch = call->pages.table ? 0 : sequence.key_batch;
    move_origin(&one.q, query_shape(call, call->width), sequence.query_batch, sequence.first_query);
    move_origin(&one.k, key_shape(call, call->width), key_batch, sequence.first_key);
    move_origin(&one.v, key_shape(call, value_width_of(call)), key_batch, sequence.first_key);
    move_origin(&one.visible, mask_shape(call), index, 0);
    move_origin(&one.blocked, mask_shape(call), index, 0);
    move_origin(&one.bias, mask_shape(call), index, 0);
    if (call->block_mask.data) move_origin(&one.block_mask, block_mask_shape(call), index, 0);

    ADVANCE(one.q_offsets, index), ADVANCE(one.cache_lens, index), ADVANCE(one.q_lens, index);
    ADVANCE(one.key_starts, index), ADVANCE(one.key_ends, index), ADVANCE(one.prefix_lens, index);
    ADVANCE(one.k_descale, index * kv_heads_of(call));
    ADVANCE(one.v_descale, index * kv_heads_of(call));
    ADVANCE(one.q_positions, sequence.query_batch * call->queries + sequence.first_query);
    ADVANCE(one.key_positions, sequence.key_batch * call->keys + sequence.first_key);
    ADVANCE(one.pages.table, index * page_stride_of(call));

    one.out = plain_tensor(scene, call->out.type, query_shape(&one, value_width_of(call)));
    if (call->lse) one.lse = NEW(scene, float, row_count(&one));
    return one;
}

static void check_batch(void) {
    lowtri_attention call = random_shape(scene, LARGE_WORK / 4);
    call.batch = choose(scene, 2, 4);
    add_random_lengths(scene, &call);
    add_random_rules(scene, &call);
    add_random_tensors(scene, &call);
    sometimes_force_an_engine();
    const struct result together = attend(&call);
    for (int64_t index = 0; index < call.batch; index++) {
        const lowtri_attention one = alone(&call, index);
        assert_same_bits(&call, rows_of(together, first_row(&call, index), row_count(&one)),
                         attend(&one));
    }
}

TEST(whatever_the_rest_of_the_batch) {
    for_random_cases(50, check_batch);
}

struct caller {
    pthread_t thread;
    lowtri_attention call;
    struct result alone;
    int failures;
};

static void *call_repeatedly(void *argument) {
    struct caller *caller = argument;
    for (int i = 0; i < 3; i++)
        caller->failures += lowtri_attend(context, &caller->call, NULL) != LOWTRI_OK;
    return NULL;
}

static void check_callers(void) {
    struct caller callers[4];
    for (int64_t i = 0; i < COUNT(callers); i++) {
        callers[i] = (struct caller){.call = random_call(scene, LARGE_WORK)};
        callers[i].alone = attend(&callers[i].call);
    }
    for (int64_t i = 0; i < COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]), 0);
    for (int64_t i = 0; i < COUNT(callers); i++) pthread_join(callers[i].thread, NULL);
    for (int64_t i = 0; i < COUNT(callers); i++) {
        assert_int_equal(callers[i].failures, 0);
        assert_same_bits(&callers[i].call, callers[i].alone, take_result(scene, &callers[i].call));
    }
}

TEST(whoever_else_uses_the_context) {
    for_random_cases(5, check_callers);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(whatever_the_thread_count),
        CASE(whatever_the_host_and_api_level),
        CASE(a_plan_of_nothing_but_padding_has_room_to_blank_it),
        CASE(a_plan_runs_again_on_new_contents),
        CASE(whatever_the_tiling_but_for_its_key_tile),
        CASE(whatever_the_strides),
        CASE(whatever_the_rest_of_the_batch),
        CASE(whoever_else_uses_the_context),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
