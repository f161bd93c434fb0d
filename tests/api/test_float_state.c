/* The host's floating-point control state is kept, and changes no result. */
#include <fenv.h>
#include <float.h>

#include "kernels/contract/formats.h"
#include "tests/api/runners.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_SUBNORMALS = 0x8040, STICKY_FLAGS = 0x3f };

static uint64_t control_state(void) {
    return _mm_getcsr() & ~STICKY_FLAGS;
}

static void flush_subnormals(void) {
    _mm_setcsr(_mm_getcsr() | FLUSH_SUBNORMALS);
}

#elif defined(__aarch64__)

enum { FLUSH_SUBNORMALS = 1 << 24 | 1 << 19 };

static uint64_t control_state(void) {
    uint64_t state = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}

static void flush_subnormals(void) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control_state() | FLUSH_SUBNORMALS));
}

#else

static uint64_t control_state(void) {
    return fegetround();
}

static void flush_subnormals(void) {}

#endif

enum { DEFAULT_STATE, FLUSHING, UPWARD, TOWARD_ZERO, TRAPPING, STATES };

static uint64_t enter(int state) {
    feclearexcept(FE_ALL_EXCEPT);
    if (state == FLUSHING) flush_subnormals();
    if (state == UPWARD) fesetround(FE_UPWARD);
    if (state == TOWARD_ZERO) fesetround(FE_TOWARDZERO);
#ifdef _WIN32
    if (state == TRAPPING) _controlfp(0, _MCW_EM);
#else
    if (state == TRAPPING) feenableexcept(FE_ALL_EXCEPT);
#endif
    return control_state();
}

static void leave(uint64_t entered) {
    const uint64_t found = control_state();
    fesetenv(FE_DFL_ENV);
#ifdef _WIN32
    _mm_setcsr(_MM_MASK_MASK); /* MinGW's fesetenv leaves SSE's state alone */
#endif
    assert_int_equal(found, entered);
}

#define UNDER(state, call)                     \
    do {                                       \
        const uint64_t entered = enter(state); \
        const lowtri_status status = (call);   \
        leave(entered);                        \
        assert_ok(status);                     \
    } while (0)

static lowtri_status run_tasks(const lowtri_attention *call) {
    lowtri_plan *plan = new_plan(call, 1);
    for (int64_t phase = 0; phase < lowtri_plan_phases(plan); phase++)
        for (int64_t task = 0; task < lowtri_plan_tasks(plan, phase); task++)
            assert_ok(lowtri_plan_run(plan, phase, task, 0));
    return LOWTRI_OK;
}

static void check_attention(void) {
    const lowtri_attention call = random_call(scene, SMALL_WORK);
    const struct result expected = attend(&call);
    for (int state = 0; state < STATES; state++) {
        UNDER(state, lowtri_attend(context, &call, &error));
        assert_same_bits(&call, expected, take_result(scene, &call));
        UNDER(state, run_tasks(&call));
        assert_same_bits(&call, expected, take_result(scene, &call));
    }
}

TEST(attention) {
    for_random_cases(15, check_attention);
}

TEST(a_pool_that_starts_in_an_odd_state) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 8,
                             .queries = 128,
                             .keys = 128,
                             .width = 48,
                             .threads = 2};
    add_plain_tensors(scene, &call);
    const struct result expected = attend(&call);
    const uint64_t entered = enter(UPWARD);
    lowtri_context *odd = new_context();
    leave(entered);
    UNDER(UPWARD, lowtri_attend(odd, &call, &error));
    lowtri_context_destroy(odd);
    assert_same_bits(&call, expected, take_result(scene, &call));
}

/* Were it multiplied, which is slow, the first key would score 1 and weigh more than the second. */
TEST(a_subnormal_key_counts_as_zero) {
#if !defined(__x86_64__) && !defined(__aarch64__)
    skip();
#endif
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = 1,
                             .keys = 2,
                             .width = 1,
                             .q.data = FLOATS(0x1p127f),
                             .k.data = FLOATS(0x1p-127f, 0),
                             .v.data = FLOATS(0, 2),
                             .out.data = FLOATS(0)};
    FOR_EACH_FORCED_ALGORITHM(algorithm) assert_true(attend(&call).out[0] == 1);
}

enum { TOKENS = 4, WIDTH = 32, VALUES = TOKENS * WIDTH };

struct outputs {
    float weights[TOKENS], merged[VALUES], caches[TYPE_COUNT][VALUES];
    lowtri_counts counts;
};

static const void *run_the_rest(const lowtri_attention *call, int state) {
    struct outputs *outputs = sparse(scene, sizeof *outputs);
    const lowtri_row last = {.query = TOKENS - 1};
    UNDER(state, lowtri_weights(context, call, &last, 1, outputs->weights, &error));
    outputs->counts.size = sizeof outputs->counts;
    UNDER(state, lowtri_count(context, call, &outputs->counts, &error));

    const lowtri_part parts[] = {{call->k, call->q.data}, {call->v, call->k.data}};
    const lowtri_merge merge = {.size = sizeof merge,
                                .batch = 1,
                                .heads = 1,
                                .queries = TOKENS,
                                .value_width = WIDTH,
                                .parts = parts,
                                .part_count = 2,
                                .out.data = outputs->merged};
    UNDER(state, lowtri_merge_parts(context, &merge, &error));

    for (int32_t type = LOWTRI_F32; type < TYPE_COUNT; type++) {
        if (type == LOWTRI_BOOL) continue;
        const lowtri_append append = {
            .size = sizeof append,
            .batch = 1,
            .kv_heads = 1,
            .tokens = TOKENS,
            .keys = TOKENS,
            .width = WIDTH,
            .k = call->v,
            .k_cache = {.data = outputs->caches[type], .type = type},
            .cache_lens = INTS(TOKENS),
            .k_descale = FLOATS(0.3f),
        };
        UNDER(state, lowtri_cache_append(context, &append, &error));
    }
    return outputs;
}

TEST(weights_counts_merging_and_appending) {
    lowtri_attention call = {.size = sizeof call,
                             .batch = 1,
                             .heads = 1,
                             .queries = TOKENS,
                             .keys = TOKENS,
                             .width = WIDTH,
                             .causal = true};
    add_plain_tensors(scene, &call);
    *(float *)call.v.data = 1e-40f;
    const void *expected = run_the_rest(&call, DEFAULT_STATE);
    for (int state = FLUSHING; state < STATES; state++)
        assert_memory_equal(expected, run_the_rest(&call, state), sizeof(struct outputs));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(attention),
        CASE(a_pool_that_starts_in_an_odd_state),
        CASE(a_subnormal_key_counts_as_zero),
        CASE(weights_counts_merging_and_appending),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
