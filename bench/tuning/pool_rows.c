/* What the pool gains and what it costs. */
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "bench/tuning/rows.h"
#include "dispatch/api/context.h"
#include "measure/probe.h"
#include "tune/targets.h"

static bool has_two_cores(const lowtri_context *context) {
    if (lowtri_context_threads(context) < 2) printf("  skipped: it needs two cores\n");
    return lowtri_context_threads(context) >= 2;
}

/* Each round probes beside each run, since a clock may fall when a second core works. */
bool lowtri_bench_scaling(lowtri_context *context) {
    if (!has_two_cores(context)) return true;
    enum { ROUNDS = 20 };
    const struct shape shape = lowtri_bench_shape("8b-2k");
    const struct problem problem = lowtri_shape_problem(&shape);
    struct workload workload = lowtri_bench_workload(context, &shape);
    struct trial trial = {context, &workload,
                          lowtri_default_tiling(lowtri_context_chooser(context), &problem), false};
    lowtri_bench_check(&trial);

    double gains[ROUNDS], probe_gains[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double seconds[3], peaks[3];
        for (int turn = 0; turn < 2; turn++) {
            const int threads = workload.call.threads = 1 + (round + turn) % 2;
            peaks[threads] = lowtri_probe_peak(
                context, threads, lowtri_context_kernels(context)->name, PEAK_FMA, 0.04);
            seconds[threads] = lowtri_time_trial(&trial);
        }
        gains[round] = seconds[1] / seconds[2];
        probe_gains[round] = peaks[2] / peaks[1];
    }
    lowtri_workload_destroy(&workload);
    const struct interval share = lowtri_speedup(gains, probe_gains, ROUNDS);
    printf("  attention gains %.2fx, the probe %.2fx\n", lowtri_quantile(gains, ROUNDS, 0.5),
           lowtri_quantile(probe_gains, ROUNDS, 0.5));
    return lowtri_bench_verdict(shape.name, share, 0.92, 0);
}

bool lowtri_bench_crowding(lowtri_context *context) {
    static const char *const names[] = {"gpt2-256", "1b-1k",  "8b-2k",
                                        "verify",   "dec-8b", "dec-qwen"};
    const lowtri_options options = {.size = sizeof options,
                                    .threads = 4 * lowtri_context_threads(context)};
    lowtri_context *crowded = NULL;
    lowtri_error error;
    if (lowtri_context_create(&options, &crowded, &error) != LOWTRI_OK) {
        printf("  %s\n", error.message);
        return false;
    }
    bool all_met = true;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const struct shape shape = lowtri_bench_shape(names[i]);
        const struct problem problem = lowtri_shape_problem(&shape);
        struct workload workload = lowtri_bench_workload(context, &shape);
        const struct trial few = {context, &workload,
                                  lowtri_default_tiling(lowtri_context_chooser(context), &problem),
                                  false};
        struct trial many = few;
        many.context = crowded;
        all_met &= lowtri_bench_verdict(names[i], lowtri_bench_cost(many, few, 1), 0, 1.3);
        lowtri_workload_destroy(&workload);
    }
    lowtri_context_destroy(crowded);
    return all_met;
}

/* Neither of two tasks ends until both have begun, so a run is a whole trip to a worker and back.
 */
static void meet(void *arrived, int64_t task, int worker) {
    (void)task, (void)worker;
    atomic_fetch_add((atomic_int *)arrived, 1);
    while (atomic_load((atomic_int *)arrived) < 2) continue;
}

static double hand_off_seconds(lowtri_context *context, unsigned pause_microseconds) {
    double seconds[201];
    for (size_t i = 0; i < sizeof seconds / sizeof *seconds; i++) {
        if (pause_microseconds) usleep(pause_microseconds);
        atomic_int arrived = 0;
        const double start = lowtri_now();
        lowtri_pool_run(lowtri_context_pool(context), 2, PLACEMENT_SPREAD,
                        &(struct task_list){meet, &arrived, 2, 1});
        seconds[i] = lowtri_now() - start;
    }
    return lowtri_quantile(seconds, sizeof seconds / sizeof *seconds, 0.5);
}

bool lowtri_bench_overhead(lowtri_context *context) {
    enum { LOOKUPS = 1000000 };
    const struct shape shape = lowtri_bench_shape("dec-8b");
    struct problem problem = lowtri_shape_problem(&shape);
    const double start = lowtri_now();
    for (problem.keys = 1; problem.keys <= LOOKUPS; problem.keys++)
        lowtri_choose_tiling(lowtri_context_chooser(context), &problem);
    printf("  choosing a tiling among %d entries: %.0f ns\n",
           lowtri_context_profile(context)->entries.count, 1e9 * (lowtri_now() - start) / LOOKUPS);

    if (!has_two_cores(context)) return true;
    printf("  to a sleeping worker and back: %.2f us\n", 1e6 * hand_off_seconds(context, 1000));
    printf("  to a spinning worker and back: %.2f us\n", 1e6 * hand_off_seconds(context, 0));
    const clock_t before = clock();
    sleep(1);
    const double used = (double)(clock() - before) / CLOCKS_PER_SEC;
    printf("  CPU time in the idle second after a call: %.3f ms  at most 1: %s\n", 1e3 * used,
           used <= 1e-3 ? "met" : "MISSED");
    return used <= 1e-3;
}
