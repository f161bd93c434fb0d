/* How good the tuner's choices are. */
#include <stdio.h>
#include <stdlib.h>

#include "bench/tuning/rows.h"
#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/machine/tiers.h"
#include "kernels/contract/range.h"
#include "measure/probe.h"
#include "tune/candidates.h"
#include "tune/search.h"
#include "tune/show.h"

enum { MAX_TILINGS = 8192 };

/* The search that is checked has the time of a run on many shapes, or a third of a run on one. Only
 * the latter can tell variants apart, so only its exhaustive search tries them. */
enum { SHORT_SECONDS = 3, LONG_SECONDS = 20 };

struct entrant {
    struct trial trial;
    double seconds;
};

/* Every legal tile that differs. */
static int add_tiles(struct trial trial, const struct problem *problem, struct entrant *entrants,
                     int count) {
    const int query_steps = (int)divide_up(min64(folded_rows(problem), MAX_QUERY_TILE), TILE_STEP);
    const int key_steps = MAX_KEY_TILE / TILE_STEP;
    for (int i = 0; i < query_steps * key_steps && count < MAX_TILINGS; i++) {
        trial.tiling.query_tile = (i % query_steps + 1) * TILE_STEP;
        trial.tiling.key_tile = (i / query_steps + 1) * TILE_STEP;
        entrants[count++].trial = trial;
    }
    return count;
}

/* Every combination along the axes from `axis` on, with prefill in each of its tiles. It tries
 * either the methods or the variants. */
static int list_all(struct trial trial, const struct problem *problem, struct entrant *entrants,
                    int count, enum axis axis, bool tries_variants) {
    const bool streams = algorithm_for(&trial.tiling, problem)->streams_cache;
    if (axis == AXIS_THREADS) {
        if (!streams) return add_tiles(trial, problem, entrants, count);
        if (count < MAX_TILINGS) entrants[count++].trial = trial;
        return count;
    }
    if (axis == AXIS_KEY_TILE || axis == AXIS_QUERY_TILE || axis == AXIS_JOB_HEADS ||
        (axis >= AXIS_VARIANTS && !(tries_variants && trial.tiling.prefetch)) ||
        (axis < AXIS_KEY_PARTS && tries_variants))
        return list_all(trial, problem, entrants, count, axis + 1, tries_variants);
    const struct candidates candidates =
        lowtri_candidates(trial.context, problem, &trial.tiling, axis);
    for (int i = 0; i < candidates.count; i++) {
        trial.tiling = candidates.tilings[i];
        count = list_all(trial, problem, entrants, count, axis + 1, tries_variants);
    }
    return count;
}

static int faster_first(const void *first, const void *second) {
    const struct entrant *a = first, *b = second;
    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

/* Times them all, then the best quarter for longer, and so on. */
static struct trial search_exhaustively(struct trial start, const struct problem *problem,
                                        bool tries_variants) {
    static struct entrant entrants[MAX_TILINGS];
    static struct trial trials[MAX_TILINGS];
    static struct series series[MAX_TILINGS];
    struct timing_budget budget = {.seconds = 2, .min_rounds = 2};
    const int all = list_all(start, problem, entrants, 0, AXIS_ALGORITHM, tries_variants);
    for (int count = all; count > 1; count = (count + 3) / 4, budget.min_rounds++) {
        for (int i = 0; i < count; i++) trials[i] = entrants[i].trial;
        const int rounds = lowtri_time_trials(trials, series, count, budget, NULL);
        for (int i = 0; i < count; i++)
            entrants[i].seconds = lowtri_median_interval(series[i].seconds, rounds).median;
        qsort(entrants, (size_t)count, sizeof *entrants, faster_first);
    }
    printf("  best of %-4d %s\n", all,
           lowtri_tiling_text(problem, &entrants[0].trial.tiling).chars);
    return entrants[0].trial;
}

static struct tiling wrong_method(lowtri_context *context, enum algorithm_id wrong) {
    return (struct tiling){.kernels = lowtri_context_kernels(context),
                           .query_tile = TILE_STEP,
                           .key_tile = MAX_KEY_TILE,
                           .threads = lowtri_context_threads(context) > 1,
                           .overrules_algorithm = true,
                           .algorithm = wrong,
                           .overrules_engine = true,
                           .engine = ENGINE_F32};
}

/* The slowest value of each variant in turn. */
static struct tiling worst_variants(lowtri_context *context, const struct shape *shape) {
    const struct problem problem = lowtri_shape_problem(shape);
    struct workload workload = lowtri_bench_workload(context, shape);
    struct trial worst = {context, &workload,
                          lowtri_default_tiling(lowtri_context_chooser(context), &problem), false};
    for (enum axis axis = AXIS_VARIANTS; axis < AXIS_THREADS; axis++) {
        const struct candidates candidates =
            lowtri_candidates(context, &problem, &worst.tiling, axis);
        for (int i = 1; i < candidates.count; i++) {
            const struct trial other = {context, &workload, candidates.tilings[i], false};
            if (lowtri_bench_cost(other, worst, 0.2).median > 1) worst = other;
        }
    }
    lowtri_workload_destroy(&workload);
    worst.tiling.prefetch = false;
    return worst.tiling;
}

/* The tuner gets the bad tiling as its default too, so it has nothing better to fall back on. */
static void compare_searches(lowtri_context *context, struct shape shape, struct tiling bad,
                             double seconds) {
    const struct problem problem = lowtri_shape_problem(&shape);
    const double peak = lowtri_probe_peak(context, lowtri_context_threads(context),
                                          lowtri_context_kernels(context)->name, PEAK_FMA, 0.01);
    const struct search search = {context, shape, bad, bad, peak, .seconds = seconds};
    struct finding finding;
    lowtri_error error;
    lowtri_bench_require(lowtri_search(&search, &finding, &error), &error);
    printf("  %s\n  start        %s\n  tuner        %s\n", lowtri_problem_text(&problem).chars,
           lowtri_tiling_text(&problem, &bad).chars,
           lowtri_tiling_text(&problem, &finding.tiling).chars);

    struct workload workload = lowtri_bench_workload(context, &shape);
    const struct trial best = search_exhaustively(
        (struct trial){context, &workload,
                       lowtri_default_tiling(lowtri_context_chooser(context), &problem), false},
        &problem, seconds == LONG_SECONDS);
    struct trial start = best, tuned = best;
    start.tiling = bad;
    start.tiling.threads = 0;
    tuned.tiling = finding.tiling;
    lowtri_bench_print("start, on all threads", lowtri_bench_cost(start, best, 0.5));
    lowtri_bench_print("tuner", lowtri_bench_cost(tuned, best, 2));
    lowtri_workload_destroy(&workload);
}

void lowtri_bench_search(lowtri_context *context) {
    /* Small enough to time hundreds of tilings, and in f16, whose conversion makes tiles matter. */
    struct shape prefill = lowtri_bench_shape("8b-2k");
    prefill.heads = 8;
    prefill.kv_heads = 2;
    prefill.queries = prefill.keys = 768;
    prefill.key_type = LOWTRI_F16;
    prefill.precision = LOWTRI_PRECISION_FAST;
    compare_searches(context, prefill, wrong_method(context, ALGORITHM_DECODE), SHORT_SECONDS);
    struct shape decode = lowtri_bench_shape("dec-qwen");
    decode.key_type = LOWTRI_Q8_0;
    decode.precision = LOWTRI_PRECISION_FAST;
    compare_searches(context, decode, wrong_method(context, ALGORITHM_PREFILL), SHORT_SECONDS);
    struct shape step = lowtri_bench_shape("dec-8b");
    step.keys = 2048;
    step.key_type = LOWTRI_F16;
    compare_searches(context, step, worst_variants(context, &step), LONG_SECONDS);
}

void lowtri_bench_suite(lowtri_context *context) {
    struct targets targets;
    lowtri_error error;
    const struct profile *profile = lowtri_context_profile(context);
    if (profile->status != PROFILE_LOADED)
        lowtri_bench_require(
            REFUSE(&error, "%.120s: %.120s", profile->path, profile->reason.message), &error);
    lowtri_bench_require(
        lowtri_list_targets(context, &(struct tune_options){0}, NULL, &targets, &error), &error);
    for (int i = 0; i < targets.count; i++) {
        const struct problem problem = lowtri_shape_problem(&targets.shapes[i]);
        const struct text label = lowtri_problem_text(&problem);
        const struct tiling usual =
            lowtri_default_tiling(lowtri_context_chooser(context), &problem);
        const struct tiling chosen =
            lowtri_choose_tiling(lowtri_context_chooser(context), &problem);
        if (lowtri_is_same_tiling(&usual, &chosen)) {
            printf("  %-46s runs the default\n", label.chars);
            continue;
        }
        struct workload workload = lowtri_bench_workload(context, &targets.shapes[i]);
        const struct trial profiled = {.context = context, .workload = &workload};
        const struct trial reference = {context, &workload, usual, false};
        lowtri_bench_print(label.chars, lowtri_bench_cost(profiled, reference, 1));
        lowtri_workload_destroy(&workload);
    }
}
