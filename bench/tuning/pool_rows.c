/* What the pool gains and what it costs. */
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "bench/tuning/rows.h"
#include "dispatch/api/context.h"
#include "dispatch/os/clock.h"
#include "measure/probe.h"
#include "tune/targets.h"

static bool has_two_cores(const lowtri_context *context) {
    if (lowtri_context_threads(context) < 2) printf("  skipped: it needs two cores\n");
    return lowtri_context_threads(context) >= 2;
}

/* Each round probes beside each run, since a clock may fall when a second core works. */
void lowtri_bench_scaling(lowtri_context *context) {
    if (!has_two_cores(context)) return;
    enum { ROUNDS = 20 };
    const struct shape shape = lowtri_bench_shape("8b-2k");
    const struct problem problem = lowtri_shape_problem(&shape);
    struct workload workload = lowtri_bench_workload(context, &shape);
    struct trial trial = {context, &workload,
                          lowtri_default_tiling(lowtri_context_chooser(context), &problem), false};
    lowtri_bench_check(&trial);

    /* Contender 0 has one thread, and contender 1 has two. */
    struct series seconds[2] = {0}, peaks[2] = {0};
    struct rounds rounds = lowtri_begin_rounds(
        seconds, 2, (struct timing_budget){.min_rounds = ROUNDS, .max_rounds = ROUNDS});
    for (int next; (next = lowtri_next_turn(&rounds)) >= 0;) {
        workload.call.threads = next + 1;
        peaks[next].seconds[rounds.finished] = lowtri_probe_peak(
            context, next + 1, lowtri_context_kernels(context)->name, PEAK_FMA, 0.04);
        lowtri_end_turn(&rounds, lowtri_time_trial(&trial));
    }
    double gains[ROUNDS], probe_gains[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        gains[round] = seconds[0].seconds[round] / seconds[1].seconds[round];
        probe_gains[round] = peaks[1].seconds[round] / peaks[0].seconds[round];
    }
    lowtri_workload_destroy(&workload);
    const struct interval share = lowtri_speedup(gains, probe_gains, ROUNDS);
    printf("  attention gains %.2fx, the probe %.2fx\n", lowtri_quantile(gains, ROUNDS, 0.5),
           lowtri_quantile(probe_gains, ROUNDS, 0.5));
    lowtri_bench_print(shape.name, share);
}

void lowtri_bench_crowding(lowtri_context *context) {
    static const char *const names[] = {"gpt2-256", "1b-1k",  "8b-2k",
                                        "verify",   "dec-8b", "dec-qwen"};
    const lowtri_options options = {.size = sizeof options,
                                    .threads = 4 * lowtri_context_threads(context)};
    lowtri_context *crowded = NULL;
    lowtri_error error;
    lowtri_bench_require(lowtri_context_create(&options, &crowded, &error), &error);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const struct shape shape = lowtri_bench_shape(names[i]);
        const struct problem problem = lowtri_shape_problem(&shape);
        struct workload workload = lowtri_bench_workload(context, &shape);
        const struct trial few = {context, &workload,
                                  lowtri_default_tiling(lowtri_context_chooser(context), &problem),
                                  false};
        struct trial many = few;
        many.context = crowded;
        lowtri_bench_print(names[i], lowtri_bench_cost(many, few, 1));
        lowtri_workload_destroy(&workload);
    }
    lowtri_context_destroy(crowded);
}

/* Neither of two tasks ends until both have begun, so a run is a whole trip to a worker and back.
 */
static void meet(void *arrived, int64_t task, int worker) {
    (void)task, (void)worker;
    atomic_fetch_add((atomic_int *)arrived, 1);
    while (atomic_load((atomic_int *)arrived) < 2) continue;
}

static double hand_off_seconds(lowtri_context *context, double pause_seconds) {
    double seconds[201];
    for (size_t i = 0; i < sizeof seconds / sizeof *seconds; i++) {
        if (pause_seconds > 0) lowtri_sleep(pause_seconds);
        atomic_int arrived = 0;
        const double start = lowtri_now();
        lowtri_pool_run(lowtri_context_pool(context), 2, PLACEMENT_SPREAD,
                        &(struct task_list){meet, &arrived, 2, 1});
        seconds[i] = lowtri_now() - start;
    }
    return lowtri_quantile(seconds, sizeof seconds / sizeof *seconds, 0.5);
}

void lowtri_bench_overhead(lowtri_context *context) {
    enum { LOOKUPS = 1000000 };
    const struct shape shape = lowtri_bench_shape("dec-8b");
    struct problem problem = lowtri_shape_problem(&shape);
    const double start = lowtri_now();
    for (problem.keys = 1; problem.keys <= LOOKUPS; problem.keys++)
        lowtri_choose_tiling(lowtri_context_chooser(context), &problem);
    printf("  choosing a tiling among %d entries: %.0f ns\n",
           lowtri_context_profile(context)->entries.count, 1e9 * (lowtri_now() - start) / LOOKUPS);

    if (!has_two_cores(context)) return;
    printf("  to a sleeping worker and back: %.2f us\n", 1e6 * hand_off_seconds(context, 0.001));
    printf("  to a spinning worker and back: %.2f us\n", 1e6 * hand_off_seconds(context, 0));
    const clock_t before = clock();
    lowtri_sleep(1);
    const double used = (double)(clock() - before) / CLOCKS_PER_SEC;
    printf("  CPU time in the idle second after a call: %.3f ms\n", 1e3 * used);
}
