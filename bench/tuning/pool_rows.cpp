/* What the pool gains and what it costs. */
#include <atomic>
#include <cstdio>
#include <ctime>

#include "bench/tuning/rows.h"

extern "C" {
#include "dispatch/os/clock.h"
}

static bool has_two_cores(const lowtri_context *context) {
    if (lowtri_context_threads(context) < 2) printf("  skipped: it needs two cores\n");
    return lowtri_context_threads(context) >= 2;
}

/* Each round probes beside each run, since a clock may fall when a second core works. */
void bench_scaling(lowtri_context *context) {
    if (!has_two_cores(context)) return;
    enum { ROUNDS = 20 };
    Workload data(context, lowtri_suite_row("8b-2k"));
    trial timed = default_trial(context, data);
    must(lowtri_check_trial, &timed);

    /* Contender 0 has one thread, and contender 1 has two. */
    series seconds[2]{}, peaks[2]{};
    struct rounds rounds = lowtri_begin_rounds(seconds, 2, {0, ROUNDS, ROUNDS, 0});
    for (int next; (next = lowtri_next_turn(&rounds)) >= 0;) {
        data.call.threads = next + 1;
        peaks[next].seconds[rounds.finished] = lowtri_probe_peak(
            context, next + 1, lowtri_context_kernels(context)->name, PEAK_FMA, 0.04);
        lowtri_end_turn(&rounds, lowtri_time_trial(&timed));
    }
    double gains[ROUNDS], probe_gains[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        gains[round] = seconds[0].seconds[round] / seconds[1].seconds[round];
        probe_gains[round] = peaks[1].seconds[round] / peaks[0].seconds[round];
    }
    const struct interval share = lowtri_speedup(gains, probe_gains, ROUNDS);
    printf("  attention gains %.2fx, the probe %.2fx\n", lowtri_quantile(gains, ROUNDS, 0.5),
           lowtri_quantile(probe_gains, ROUNDS, 0.5));
    print_ratio(data.shape.name, share);
}

void bench_crowding(lowtri_context *context) {
    const Context crowded = make_context("", "", 4 * lowtri_context_threads(context));
    for (const char *name : {"gpt2-256", "1b-1k", "8b-2k", "verify", "dec-8b", "dec-qwen"}) {
        Workload data(context, lowtri_suite_row(name));
        const trial few = default_trial(context, data);
        print_ratio(name, cost({crowded.get(), &data, few.tiling, false}, few, 1));
    }
}

/* Neither of two tasks ends until both have begun, so a run is a whole trip to a worker and back.
 */
static void meet(void *work, int64_t /*task*/, int /*worker*/) {
    std::atomic_int &arrived = *static_cast<std::atomic_int *>(work);
    for (arrived++; arrived < 2;) continue;
}

static double hand_off_seconds(lowtri_context *context, double pause_seconds) {
    double seconds[201];
    for (double &sample : seconds) {
        if (pause_seconds > 0) lowtri_sleep(pause_seconds);
        std::atomic_int arrived = 0;
        const task_list tasks{meet, &arrived, 2, 1};
        const double start = lowtri_now();
        lowtri_pool_run(lowtri_context_pool(context), 2, PLACEMENT_SPREAD, &tasks);
        sample = lowtri_now() - start;
    }
    return lowtri_quantile(seconds, std::size(seconds), 0.5);
}

void bench_overhead(lowtri_context *context) {
    enum { LOOKUPS = 1000000 };
    const struct shape shape = lowtri_suite_row("dec-8b");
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
