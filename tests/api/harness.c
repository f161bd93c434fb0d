#include "tests/api/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "tests/amx/modelled_tier.h"

enum { EXIT_SKIPPED = 77 };

static struct scene current_scene;
struct scene *const scene = &current_scene;
lowtri_context *context;
lowtri_error error;
struct trace trace;

static lowtri_options options = {
    .size = sizeof options, .profile = "/nonexistent/profile.json", .threads = MOST_THREADS};
static int64_t running_seed = -1;
static int missed_refusals;
static struct tiling forced; /* in force when it has kernels */

static void new_scene(uint64_t seed) {
    free_buffers(scene);
    *scene = (struct scene){.state = seed};
    forced = (struct tiling){0};
}

int end_test(__attribute__((unused)) void **state) {
    if (running_seed >= 0)
        print_error("Repeat with LOWTRI_TEST_SEED=%" PRId64 " on %s\n", running_seed, options.isa);
    running_seed = -1;
    new_scene(0);
    const bool missed = missed_refusals > 0;
    missed_refusals = 0;
    return missed ? -1 : 0;
}

/* The model of AMX takes the best vectors that the CPU has, or those of LOWTRI_ISA. */
static lowtri_status create_context(lowtri_context **made) {
    const bool is_modelled = strcmp(options.isa, MODELLED_ISA) == 0;
    lowtri_options own = options;
    if (is_modelled) own.isa = NULL;
    const lowtri_status status = lowtri_context_create(&own, made, &error);
    if (status != LOWTRI_OK || !is_modelled || use_modelled_tiles(*made)) return status;
    lowtri_context_destroy(*made);
    error = (lowtri_error){"the model of AMX needs AVX2"};
    return LOWTRI_UNSUPPORTED;
}

int run_on_isa(int argc, char **argv, const struct CMUnitTest *tests, size_t count) {
    options.isa = argc > 1 ? argv[1] : "portable";
    if (argc > 2) cmocka_set_test_filter(argv[2]);
    const lowtri_status status = create_context(&context);
    if (status != LOWTRI_OK) {
        puts(error.message);
        return status == LOWTRI_UNSUPPORTED ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    const int failures = _cmocka_run_group_tests(options.isa, tests, count, NULL, NULL);
    lowtri_context_destroy(context);
    return failures != 0;
}

lowtri_context *new_context(void) {
    lowtri_context *made = NULL;
    assert_ok(create_context(&made));
    return made;
}

static int64_t setting(const char *name, int64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : otherwise;
}

int64_t scaled(int64_t count) {
    return divide_up(count * setting("LOWTRI_TEST_PERCENT", 100), 100);
}

void for_random_cases(int count, void (*check)(void)) {
    /* Each ISA starts elsewhere, so that the code they share sees more cases. */
    int64_t first = 0;
    for (const char *letter = options.isa; *letter; letter++) first += *letter * INT64_C(1000000);
    int64_t cases = scaled(count);
    if (getenv("LOWTRI_TEST_SEED")) {
        first = setting("LOWTRI_TEST_SEED", 0);
        cases = 1;
    }
    assert_true(cases > 0);
    for (running_seed = first; running_seed < first + cases; running_seed++) {
        new_scene(running_seed);
        check();
    }
    running_seed = -1;
}

void assert_ok(lowtri_status status) {
    if (status != LOWTRI_OK) FAIL("status %d: %s", status, error.message);
}

void assert_near(double value, double expected, double tolerance) {
    if (!is_near(value, expected, tolerance))
        FAIL("%.9g is not within %.3g of %.9g", value, tolerance, expected);
}

void check_refusal(lowtri_status status, const char *words, int line) {
    if (status != LOWTRI_INVALID_ARGUMENT || !strstr(error.message, words)) {
        print_error("line %d: status %d, \"%s\"; wanted a refusal with \"%s\"\n", line, status,
                    error.message, words);
        missed_refusals++;
    }
    error = (lowtri_error){0};
}

void force_tiling(struct tiling tiling) {
    forced = tiling;
}

static void force_plain_tiles(void) {
    if (forced.kernels) return;
    forced = (struct tiling){.kernels = lowtri_context_kernels(context),
                             .query_tile = 4 * TILE_STEP,
                             .key_tile = TILE_STEP,
                             .prefetch = true};
}

void force_algorithm(enum algorithm_id algorithm) {
    force_plain_tiles();
    forced.overrules_algorithm = true;
    forced.algorithm = algorithm;
}

void force_engine(enum engine_id engine) {
    force_plain_tiles();
    forced.overrules_engine = true;
    forced.engine = engine;
}

void sometimes_force_an_engine(void) {
    if (one_in(scene, 2)) force_engine(choose(scene, ENGINE_INT16, ENGINE_COUNT - 1));
}

const struct tiling *forced_tiling(void) {
    return forced.kernels ? &forced : NULL;
}

static int64_t pairs_of(enum algorithm_id algorithm) {
    int64_t pairs = 0;
    for (int engine = 0; engine < ENGINE_COUNT; engine++)
        pairs += trace.kernels.pairs[algorithm][engine];
    return pairs;
}

int64_t traced_pairs(void) {
    int64_t pairs = trace.kernels.listed_pairs;
    for (enum algorithm_id id = 0; id < ALGORITHM_COUNT; id++) pairs += pairs_of(id);
    return pairs;
}

lowtri_counts counts_of(lowtri_attention call) {
    lowtri_counts counts = {.size = sizeof counts};
    call.v.data = call.out.data = NULL;
    if (!call.bias.data) call.q.data = call.k.data = NULL;
    assert_ok(forced.kernels
                  ? lowtri_visit_tiles(context, &call, &forced, NULL, NULL, &counts, &error)
                  : lowtri_count(context, &call, &counts, &error));
    return counts;
}

struct result attend(const lowtri_attention *call) {
    trace = (struct trace){0};
    const struct steering steering = {forced_tiling(), &trace};
    const lowtri_status status = lowtri_attend_steered(context, call, &steering, &error);
    if (status != LOWTRI_OK) print_call(call);
    assert_ok(status);
    if (forced.overrules_algorithm)
        assert_int_equal(pairs_of(forced.algorithm) + trace.kernels.listed_pairs, traced_pairs());
    return take_result(scene, call);
}

void assert_close(const lowtri_attention *call, struct result result,
                  const struct expected_row *expected) {
    if (is_close(call, &result, expected)) return;
    print_call(call);
    FAIL("%s", "the result is not the reference's");
}

void assert_matches_reference(const lowtri_attention *call) {
    const struct result result = attend(call);
    assert_close(call, result, reference(scene, call));
}

struct result rows_of(struct result result, int64_t first, int64_t count) {
    result.rows = count;
    result.out += first * result.width;
    if (result.lse) result.lse += first;
    return result;
}

static bool same_bytes(const void *a, const void *b, int64_t floats) {
    return memcmp(a, b, floats * sizeof(float)) == 0;
}

void assert_same_bits(const lowtri_attention *call, struct result a, struct result b) {
    assert_int_equal(a.rows, b.rows);
    assert_false(a.wrote_between_elements || b.wrote_between_elements);
    for (int64_t row = 0; row < a.rows; row++) {
        if (same_bytes(a.out + row * a.width, b.out + row * a.width, a.width) &&
            (!a.lse || same_bytes(a.lse + row, b.lse + row, 1)))
            continue;
        print_call(call);
        FAIL("row %" PRId64 " differs; it starts with %.9g and %.9g", row, a.out[row * a.width],
             b.out[row * a.width]);
    }
}
