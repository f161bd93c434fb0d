/* The search on a simulated machine: calls cost what a model says, on a clock of our own. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "measure/check/check.h"
#include "measure/shapes/random.h"
#include "tests/machine/support.h"
#include "tune/candidates.h"
#include "tune/crossover.h"
#include "tune/search.h"

static struct machine {
    double now, stop_time;
    double (*cost)(const struct tiling *tiling, const struct shape *shape);
    double noise; /* how much longer a call may take, as a share */
    int32_t wrong_key_tile, refused_key_tile;
    uint64_t random;
} machine;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names
__typeof__(clock_gettime) __wrap_clock_gettime;
__typeof__(lowtri_workload_create) __wrap_lowtri_workload_create;
__typeof__(lowtri_workload_run) __wrap_lowtri_workload_run;
__typeof__(lowtri_check_call) __wrap_lowtri_check_call;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    (void)clock;
    *time = (struct timespec){(time_t)machine.now, (long)(fmod(machine.now, 1) * 1e9)};
    return 0;
}

lowtri_status __wrap_lowtri_workload_create(const lowtri_context *context,
                                            const struct shape *shape, int sharers,
                                            struct workload *workload, lowtri_error *error) {
    (void)context, (void)sharers, (void)error;
    *workload = (struct workload){.shape = *shape};
    return LOWTRI_OK;
}

/* A call takes 1 ms times its cost, plus noise, plus a slow drift of the same size. */
lowtri_status __wrap_lowtri_workload_run(struct workload *workload, lowtri_context *context,
                                         const struct tiling *tiling, lowtri_error *error) {
    (void)context, (void)error;
    if (tiling->key_tile == machine.refused_key_tile) return LOWTRI_OUT_OF_MEMORY;
    const double jitter = (double)random_below(&machine.random, 1000) / 1000;
    machine.now += 1e-3 * machine.cost(tiling, &workload->shape) *
                   (1 + machine.noise * (jitter + fabs(sin(3 * machine.now))));
    return LOWTRI_OK;
}

lowtri_status __wrap_lowtri_check_call(lowtri_context *context, const lowtri_attention *call,
                                       const struct tiling *tiling, lowtri_error *error) {
    (void)context, (void)call, (void)error;
    return tiling->key_tile == machine.wrong_key_tile ? LOWTRI_INVALID_ARGUMENT : LOWTRI_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static bool is_past_stop_time(void) {
    return machine.stop_time > 0 && machine.now > machine.stop_time;
}

/* From the smallest tiles, with three seconds to spend. */
static lowtri_status search_on(lowtri_context *context, const char *shape,
                               struct finding *finding) {
    const struct tiling start = {
        .kernels = lowtri_context_kernels(context), .query_tile = 64, .key_tile = 64};
    const struct search search = {context, lowtri_suite_row(shape),         start, start, 1e11,
                                  3,       .should_stop = is_past_stop_time};
    return lowtri_search(&search, finding, NULL);
}

/* Searches until the baseline is beaten, at most `tries` times. */
static struct finding find(const char *shape, int tries) {
    lowtri_context *context = make_context((lowtri_options){.threads = 2});
    struct finding finding = {0};
    for (int i = 0; i < tries && !finding.beats_baseline; i++) {
        machine.now = 0;
        assert_int_equal(search_on(context, shape, &finding), LOWTRI_OK);
    }
    lowtri_context_destroy(context);
    return finding;
}

static double flat(const struct tiling *tiling, const struct shape *shape) {
    (void)tiling, (void)shape;
    return 1;
}

/* Least at 512 x 256 with prefetch. The best key tile grows with the query tile, so one pass along
 * the axes is not enough. */
static double valley(const struct tiling *tiling, const struct shape *shape) {
    (void)shape;
    return 1 + 0.3 * fabs(log2(tiling->query_tile / 512.0)) +
           0.1 * fabs(log2(2.0 * tiling->key_tile / tiling->query_tile)) + 0.1 * !tiling->prefetch +
           (tiling->threads == 1);
}

TEST(it_finds_the_bottom_through_noise_within_its_time) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        machine = (struct machine){.cost = valley, .noise = 0.15, .random = seed};
        const struct finding finding = find("1b-1k", 1);
        assert_true(finding.is_finished && finding.beats_baseline && machine.now < 3.05);
        assert_true(valley(&finding.tiling, NULL) <= 1.05);
    }
}

TEST(noise_alone_wins_nothing) {
    machine = (struct machine){.cost = flat, .noise = 0.3};
    const struct finding finding = find("1b-1k", 50);
    assert_true(finding.is_finished && !finding.beats_baseline);
    assert_true(finding.tiling.query_tile == 64 && finding.tiling.key_tile == 64);
}

static double valley_when_cut_down(const struct tiling *tiling, const struct shape *shape) {
    return shape->heads < 32 ? valley(tiling, shape) : tiling->query_tile / 64.0;
}

TEST(a_pick_must_win_again_on_the_whole_shape) {
    machine = (struct machine){.cost = valley_when_cut_down};
    const struct finding finding = find("8b-2k", 1);
    assert_true(finding.is_finished && !finding.beats_baseline);
}

TEST(a_wrong_or_refused_candidate_never_wins) {
    machine = (struct machine){.cost = valley, .wrong_key_tile = 256, .refused_key_tile = 192};
    const struct finding finding = find("1b-1k", 1);
    assert_true(finding.beats_baseline && finding.wrong_candidates > 0);
    assert_true(finding.tiling.key_tile != 256 && finding.tiling.key_tile != 192);

    machine.wrong_key_tile = 64;
    lowtri_context *context = make_context((lowtri_options){0});
    assert_int_equal(search_on(context, "1b-1k", &(struct finding){0}), LOWTRI_INVALID_ARGUMENT);
    lowtri_context_destroy(context);
}

TEST(a_stop_is_prompt_and_leaves_no_hasty_winner) {
    for (int hundredths = 1; hundredths < 30; hundredths++) {
        machine = (struct machine){.cost = valley, .stop_time = hundredths / 100.0};
        const struct finding finding = find("1b-1k", 1);
        assert_true(machine.now < machine.stop_time + 0.01);
        assert_true(!finding.is_finished && !finding.beats_baseline);
    }
}

/* Best on the last vector ISA, far ahead, with 4 threads close together. */
static double starved_of_bandwidth(const struct tiling *tiling, const struct shape *shape) {
    (void)shape;
    const struct kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    return 1 + 0.2 * (tiling->kernels->lanes != usable[count > 1 ? count - 2 : 0]->lanes) +
           0.2 * (value_of(tiling->variants, VARIANT_PREFETCH_KIB) != 16) +
           0.2 * (value_of(tiling->variants, VARIANT_SLICE_KIB) != 5) +
           0.2 * (tiling->threads != 4) + 0.2 * (tiling->placement != PLACEMENT_COMPACT);
}

TEST(it_searches_kernels_variants_threads_and_placement) {
    pretend_machine("l3:4 core:4 pu:1");
    machine = (struct machine){.cost = starved_of_bandwidth, .noise = 0.1};
    lowtri_context *context = make_context((lowtri_options){.threads = 16});
    struct finding finding;
    assert_int_equal(search_on(context, "dec-mha", &finding), LOWTRI_OK);
    assert_true(starved_of_bandwidth(&finding.tiling, NULL) == 1);
    lowtri_context_destroy(context);
}

static double best_by_another_method(const struct tiling *tiling, const struct shape *shape) {
    const struct problem problem = lowtri_shape_problem(shape);
    return 1 + 0.3 * (algorithm_for(tiling, &problem)->id != ALGORITHM_PREFILL) +
           0.2 * (tiling->key_parts != 4);
}

TEST(it_searches_the_algorithm_and_the_key_splits) {
    machine = (struct machine){.cost = best_by_another_method, .noise = 0.1};
    const struct finding finding = find("dec-qwen", 1);
    assert_true(finding.tiling.overrules_algorithm);
    const struct shape step = lowtri_suite_row("dec-qwen");
    assert_true(best_by_another_method(&finding.tiling, &step) == 1);
}

static double wins_up_to_two_queries(const struct tiling *tiling, const struct shape *shape) {
    return !tiling->overrules_algorithm ? 1 : shape->queries <= 2 ? 0.8 : 1.2;
}

TEST(an_algorithm_is_kept_to_the_rows_where_it_wins) {
    machine = (struct machine){.cost = wins_up_to_two_queries, .noise = 0.1};
    lowtri_context *context = make_context((lowtri_options){.isa = "portable"});
    const struct search search = {context, lowtri_suite_row("dec-mha"), .seconds = 3};
    const struct tiling winner = {lowtri_context_kernels(context), 64, 64,
                                  .overrules_algorithm = true, .algorithm = ALGORITHM_PREFILL};
    const struct range rows = lowtri_find_crossovers(&search, &winner);
    assert_true(rows.begin == 1 && rows.end == 3);
    lowtri_context_destroy(context);
}

TEST(no_engine_goes_beyond_the_precision) {
    lowtri_context *context = make_context((lowtri_options){0});
    for (int row = 0; row < SUITE_SIZE; row++) {
        const struct problem problem = lowtri_shape_problem(&lowtri_suite[row]);
        const struct tiling tiling =
            lowtri_default_tiling(lowtri_context_chooser(context), &problem);
        assert_int_equal(lowtri_candidates(context, &problem, &tiling, AXIS_ENGINE).count, 1);
    }
    lowtri_context_destroy(context);
}

TEST(a_fixed_isa_is_not_searched) {
    lowtri_context *context = make_context((lowtri_options){.isa = "portable"});
    const struct problem problem = example_problem(512, 512);
    const struct tiling tiling = lowtri_default_tiling(lowtri_context_chooser(context), &problem);
    assert_int_equal(lowtri_candidates(context, &problem, &tiling, AXIS_KERNELS).count, 1);
    lowtri_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(it_finds_the_bottom_through_noise_within_its_time),
        ISOLATED_TEST(noise_alone_wins_nothing),
        ISOLATED_TEST(a_pick_must_win_again_on_the_whole_shape),
        ISOLATED_TEST(a_wrong_or_refused_candidate_never_wins),
        ISOLATED_TEST(a_stop_is_prompt_and_leaves_no_hasty_winner),
        ISOLATED_TEST(it_searches_kernels_variants_threads_and_placement),
        ISOLATED_TEST(it_searches_the_algorithm_and_the_key_splits),
        ISOLATED_TEST(an_algorithm_is_kept_to_the_rows_where_it_wins),
        ISOLATED_TEST(no_engine_goes_beyond_the_precision),
        ISOLATED_TEST(a_fixed_isa_is_not_searched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
