/* What a call allocates, and how far it reaches. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "dispatch/os/thread.h"
#include "tests/api/harness.h"

static _Atomic int allocations, threads_started;

/* The linker's --wrap sends the library's calls through these. */
#define COUNTED(counter, result, name, parameters, arguments) \
    result __real_##name parameters;                          \
    result __wrap_##name parameters {                         \
        (counter)++;                                          \
        return __real_##name arguments;                       \
    }

/* NOLINTBEGIN(bugprone-reserved-identifier) */
COUNTED(allocations, void *, malloc, (size_t bytes), (bytes))
COUNTED(allocations, void *, calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(allocations, void *, realloc, (void *old, size_t bytes), (old, bytes))
COUNTED(allocations, void *, lowtri_allocate_aligned, (size_t step, size_t bytes), (step, bytes))
COUNTED(threads_started, bool, lowtri_start_thread,
        (lowtri_thread * thread, void *(*run)(void *), void *argument), (thread, run, argument))
#ifndef _WIN32
COUNTED(allocations, void *, aligned_alloc, (size_t step, size_t bytes), (step, bytes))
COUNTED(allocations, int, posix_memalign, (void **to, size_t step, size_t bytes), (to, step, bytes))
#endif
/* NOLINTEND(bugprone-reserved-identifier) */

static lowtri_attention causal_call(int64_t heads, int64_t queries, int64_t keys, int64_t width) {
    return (lowtri_attention){.size = sizeof(lowtri_attention),
                              .batch = 1,
                              .heads = heads,
                              .queries = queries,
                              .keys = keys,
                              .width = width,
                              .causal = true};
}

TEST(small_calls_start_no_thread_and_steady_calls_allocate_nothing) {
    lowtri_attention small = causal_call(12, 1, 64, 64), large = causal_call(8, 256, 256, 64);
    small.k.type = small.v.type = LOWTRI_F16;
    add_plain_tensors(scene, &small);
    add_plain_tensors(scene, &large);
    threads_started = 0;
    lowtri_context *fresh = new_context();

    allocations = 0;
    assert_ok(lowtri_attend(fresh, &small, &error));
    assert_int_equal(allocations, 0);
    assert_int_equal(threads_started, 0);

    assert_ok(lowtri_attend(fresh, &large, &error));
    assert_true(allocations > 0 && threads_started > 0);
    allocations = threads_started = 0;
    assert_ok(lowtri_attend(fresh, &small, &error));
    assert_ok(lowtri_attend(fresh, &large, &error));
    assert_int_equal(allocations + threads_started, 0);
    lowtri_context_destroy(fresh);
}

TEST(appending_starts_no_thread) {
    lowtri_attention call = causal_call(8, 1, 512, 64);
    add_plain_tensors(scene, &call);
    const lowtri_append append = {.size = sizeof append,
                                  .batch = 1,
                                  .kv_heads = call.heads,
                                  .tokens = call.keys,
                                  .keys = call.keys,
                                  .width = call.width,
                                  .k = call.k,
                                  .k_cache = call.v,
                                  .cache_lens = INTS(512)};
    threads_started = 0;
    lowtri_context *fresh = new_context();
    assert_ok(lowtri_cache_append(fresh, &append, &error));
    assert_int_equal(threads_started, 0);
    lowtri_context_destroy(fresh);
}

/* Its sums are 64 MiB, of which a window touches next to nothing. */
TEST(a_large_workspace_is_given_back) {
    enum { KEYS = 1 << 19, WIDTH = 4 };
    static float rows[3][WIDTH], lse;
    const float *keys = sparse(scene, (int64_t)KEYS * WIDTH * sizeof(float));
    lowtri_attention call = causal_call(1, 1, KEYS, WIDTH);
    call.q.data = rows[0], call.out.data = rows[1], call.lse = &lse;
    call.k.data = call.v.data = keys;
    call.has_window_left = true;
    const lowtri_gradients gradients = {
        .size = sizeof gradients, .d_out = call.q, .d_q.data = rows[2]};
    lowtri_context *fresh = new_context();
    for (int calls = 0; calls < 3; calls++) {
        allocations = 0;
        assert_ok(lowtri_backward(fresh, &call, &gradients, &error));
        assert_true(allocations > 0);
    }
    lowtri_context_destroy(fresh);
}

static size_t plan_memory(int64_t queries, int64_t tokens, lowtri_type type, int64_t workers) {
    lowtri_attention call = causal_call(32, queries, tokens, 128);
    call.kv_heads = 8;
    const int64_t bytes = call.heads * tokens * call.width * 4;
    const lowtri_type query_type = is_blocked(type) ? LOWTRI_F32 : type;
    call.q = (lowtri_tensor){.data = sparse(scene, bytes), .type = query_type};
    call.k = call.v = (lowtri_tensor){.data = call.q.data, .type = type};
    call.out = (lowtri_tensor){.data = sparse(scene, bytes), .type = query_type};
    size_t memory = 0;
    assert_ok(lowtri_plan_size(context, &call, workers, &memory, &error));
    free_buffers(scene);
    return memory;
}

TEST(working_memory_is_small_and_does_not_grow_with_length) {
    for (lowtri_type type = LOWTRI_F32; type <= LOWTRI_Q8_0; type++) {
        for (int64_t workers = 1; workers <= 8; workers *= 8) {
            const size_t memory = plan_memory(4096, 4096, type, workers);
            assert_in_range(memory, 1, workers * (2 << 20));
            assert_int_equal(plan_memory(40960, 40960, type, workers), memory);
        }
    }
}

TEST(split_keys_add_a_bounded_amount) {
    for (int64_t queries = 1; queries <= 128; queries *= 2) {
        for (int64_t keys = 512; keys <= 131072; keys *= 4) {
            const size_t parts = queries <= 64 ? 5 << 20 : 0;
            assert_in_range(plan_memory(queries, keys, LOWTRI_F32, 1), 1, (2 << 20) + parts);
        }
    }
}

/* Spreads one axis of a contiguous tensor, whose extent is `extent`, over more than 2^32 bytes. */
static void spread(lowtri_tensor *tensor, int64_t *stride, int64_t extent) {
    const int64_t step = (INT64_C(5) << 30) / (extent - 1) / 4096 * 4096;
    tensor->data = sparse(scene, step * (extent - 1) + (1 << 20));
    *stride = step;
}

static void check_far_offsets(int64_t queries, bool is_paged) {
    lowtri_attention near = causal_call(2, queries, 24, 32);
    near.batch = 2;
    if (is_paged)
        near.pages =
            (lowtri_pages){.table = INTS(5, 0, 3, 1, 4, 2), .page_size = 8, .page_count = 6};
    add_plain_tensors(scene, &near);

    lowtri_attention far = near;
    const struct shape q_shape = query_shape(&near, near.width),
                       k_shape = key_shape(&near, near.width);
    far.q = far.out = with_strides(near.q, q_shape);
    far.k = far.v = with_strides(near.k, k_shape);
    spread(&far.q, &far.q.head_stride, q_shape.heads);
    spread(&far.k, &far.k.token_stride, k_shape.tokens);
    spread(&far.v, &far.v.batch_stride, k_shape.batch);
    spread(&far.out, &far.out.token_stride, q_shape.tokens);
    far.bias = with_strides((lowtri_tensor){0}, mask_shape(&near));
    spread(&far.bias, &far.bias.token_stride, queries);
    store_normal(scene, line_at(far.bias, mask_shape(&far), 1, 1, queries - 1), far.keys, 1);
    store_inputs(scene, &far);
    assert_ok(lowtri_attend(context, &far, &error));

    /* Looking for stray writes would touch all of the far output, so its rows are brought near. */
    for (int64_t row = 0; row < row_count(&near); row++) {
        const int64_t plane = row / queries;
        memcpy(line_at(near.out, q_shape, plane / 2, plane % 2, row % queries).data,
               line_at(far.out, q_shape, plane / 2, plane % 2, row % queries).data,
               near.width * sizeof(float));
    }
    const struct result result = take_result(scene, &near);
    assert_close(&far, result, reference(scene, &far));
    free_buffers(scene);
}

TEST(offsets_past_four_gibibytes) {
    for (int is_paged = 0; is_paged < 2; is_paged++) {
        check_far_offsets(2, is_paged);
        check_far_offsets(20, is_paged);
    }
}

TEST(the_unfilled_part_of_a_cache_is_never_read) {
    for (int64_t queries = 1; queries <= 21; queries += 20) {
        for (int32_t filled = 21; filled < 700; filled += 97) {
            lowtri_attention call = causal_call(1, queries, filled, 20);
            add_plain_tensors(scene, &call);
            const struct expected_row *expected = reference(scene, &call);
            call.k = with_strides(call.k, key_shape(&call, call.width));
            call.v = with_strides(call.v, key_shape(&call, call.width));
            call.keys = filled + 30; /* into the guard page */
            call.cache_lens = &filled;
            assert_close(&call, attend(&call), expected);
        }
    }
}

/* The sanitizers pad every frame, and Windows gives no thread so small a stack. */
#if !defined(LOWTRI_UNSPECIALISED) && !defined(_WIN32)
#define MEASURES_THE_STACK
struct stack_trial {
    lowtri_attention call;
    lowtri_part part;
    float *weights;
    lowtri_tensor merged;
    int failures;
};

static void *use_every_entry_point(void *argument) {
    struct stack_trial *trial = argument;
    const lowtri_attention *call = &trial->call;
    const lowtri_merge merge = {.size = sizeof merge,
                                .batch = 1,
                                .heads = 1,
                                .queries = call->queries,
                                .value_width = call->width,
                                .parts = &trial->part,
                                .part_count = 1,
                                .out = trial->merged};
    const lowtri_append append = {.size = sizeof append,
                                  .batch = 1,
                                  .kv_heads = 1,
                                  .tokens = 1,
                                  .keys = call->keys,
                                  .width = call->width,
                                  .k = call->q,
                                  .k_cache = call->k,
                                  .cache_lens = &(int32_t){1}};
    lowtri_counts counts = {.size = sizeof counts};
    lowtri_context *own = new_context();
    trial->failures += lowtri_attend(own, call, NULL) != LOWTRI_OK;
    trial->failures += lowtri_count(own, call, &counts, NULL) != LOWTRI_OK;
    trial->failures +=
        lowtri_weights(own, call, &(lowtri_row){0}, 1, trial->weights, NULL) != LOWTRI_OK;
    trial->failures += lowtri_merge_parts(own, &merge, NULL) != LOWTRI_OK;
    trial->failures += lowtri_cache_append(own, &append, NULL) != LOWTRI_OK;
    lowtri_context_destroy(own);
    return NULL;
}

/* Rows whose elements lie apart take the longest way through the kernels. */
static lowtri_tensor transposed(lowtri_tensor tensor, int64_t tokens) {
    return (lowtri_tensor){tensor.data, LOWTRI_F32, LOWTRI_STRIDED, 0, 0, 4, 4 * tokens};
}

TEST(a_stack_of_32_kib_is_enough) {
    enum { STACK_BYTES = 32 * 1024 };
    pthread_attr_t options;
    pthread_attr_init(&options);
    if (pthread_attr_setstacksize(&options, STACK_BYTES) != 0) skip(); /* Arm's least is larger */
    for (int64_t queries = 1; queries <= 65; queries += 64) {
        struct stack_trial trial = {causal_call(1, queries, 70, LOWTRI_MAX_WIDTH), .failures = 0};
        lowtri_attention *call = &trial.call;
        add_plain_tensors(scene, call);
        call->precision = LOWTRI_PRECISION_FAST;
        call->q = transposed(call->q, queries);
        call->k = transposed(call->k, call->keys);
        call->v = transposed(call->v, call->keys);
        call->out = transposed(call->out, queries);
        trial.part = (lowtri_part){call->out, call->lse};
        trial.weights = NEW(scene, float, call->keys);
        trial.merged =
            transposed(plain_tensor(scene, LOWTRI_F32, query_shape(call, call->width)), queries);
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, &options, use_every_entry_point, &trial), 0);
        pthread_join(thread, NULL);
        assert_int_equal(trial.failures, 0);
    }
    pthread_attr_destroy(&options);
}
#endif

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(appending_starts_no_thread),
        CASE(a_large_workspace_is_given_back),
        CASE(small_calls_start_no_thread_and_steady_calls_allocate_nothing),
        CASE(working_memory_is_small_and_does_not_grow_with_length),
        CASE(split_keys_add_a_bounded_amount),
#ifdef MEASURES_THE_STACK
        CASE(a_stack_of_32_kib_is_enough),
#endif
        CASE(offsets_past_four_gibibytes),
        CASE(the_unfilled_part_of_a_cache_is_never_read),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
