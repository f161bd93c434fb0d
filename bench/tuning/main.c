/* lowtri-tuning-bench [ROW...]: holds the tuner and the pool to their targets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/tuning/rows.h"
#include "dispatch/api/context.h"

enum { EXIT_MISSED = 1, EXIT_BROKEN = 2 };

static void require(lowtri_status status, const lowtri_error *error) {
    if (status == LOWTRI_OK) return;
    (void)fprintf(stderr, "lowtri-tuning-bench: %s\n", error->message);
    exit(EXIT_BROKEN);
}

struct shape lowtri_bench_shape(const char *suite_name) {
    const struct shape *shape = lowtri_suite;
    while (strcmp(shape->name, suite_name) != 0) shape++;
    return *shape;
}

struct workload lowtri_bench_workload(lowtri_context *context, const struct shape *shape) {
    struct workload workload;
    lowtri_error error;
    require(lowtri_workload_create(context, shape, 2, &workload, &error), &error);
    return workload;
}

void lowtri_bench_check(const struct trial *trial) {
    lowtri_error error;
    require(lowtri_check_trial(trial, &error), &error);
}

struct interval lowtri_bench_cost(struct trial trial, struct trial reference, double seconds) {
    struct contender contenders[2];
    lowtri_bench_check(&trial);
    lowtri_bench_check(&reference);
    lowtri_enter_trial(&trial, &contenders[0]);
    lowtri_enter_trial(&reference, &contenders[1]);
    const struct timing_budget budget = {
        .seconds = seconds, .runs_per_turn = lowtri_runs_per_turn(lowtri_time_trial(&reference))};
    const int rounds = lowtri_time_rounds(contenders, 2, &budget);
    return lowtri_speedup(contenders[0].seconds, contenders[1].seconds, rounds);
}

bool lowtri_bench_verdict(const char *label, struct interval ratio, double least, double most) {
    const bool is_met = most ? ratio.median <= most : ratio.median >= least;
    printf("  %-46s %.3f (%.3f to %.3f)  at %s %.2f: %s\n", label, ratio.median, ratio.low,
           ratio.high, most ? "most" : "least", most ? most : least, is_met ? "met" : "MISSED");
    return is_met;
}

static const struct {
    const char *name, *title;
    bool (*run)(lowtri_context *context);
} rows[] = {
    {"search", "time after tuning from bad tiles, over an exhaustive search's",
     lowtri_bench_search},
    {"suite", "time with the profile, over the default's", lowtri_bench_suite},
    {"scaling", "gain from a second thread, over the FMA probe's", lowtri_bench_scaling},
    {"crowding", "time with four threads a core, over one a core", lowtri_bench_crowding},
    {"overhead", "the fixed costs of a call, and of an idle pool", lowtri_bench_overhead},
};
enum { ROW_COUNT = sizeof rows / sizeof *rows };

int main(int argc, char **argv) {
    bool is_chosen[ROW_COUNT] = {false};
    for (int i = 1; i < argc; i++) {
        int row = 0;
        while (row < ROW_COUNT && strcmp(argv[i], rows[row].name) != 0) row++;
        if (row == ROW_COUNT) {
            printf("usage: lowtri-tuning-bench [ROW...]\n");
            for (row = 0; row < ROW_COUNT; row++)
                printf("  %-9s %s\n", rows[row].name, rows[row].title);
            return strcmp(argv[i], "--help") == 0 ? EXIT_SUCCESS : EXIT_BROKEN;
        }
        is_chosen[row] = true;
    }

    lowtri_context *context = NULL;
    lowtri_error error;
    require(lowtri_context_create(NULL, &context, &error), &error);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%s, %s, threads: %d. Ratios are medians, with 99%% intervals.\n",
           lowtri_context_topology(context)->cpu_name, lowtri_context_kernels(context)->name,
           lowtri_context_threads(context));
    bool all_met = true;
    for (int row = 0; row < ROW_COUNT; row++) {
        if (argc > 1 && !is_chosen[row]) continue;
        printf("\n%s: %s\n", rows[row].name, rows[row].title);
        all_met &= rows[row].run(context);
    }
    lowtri_context_destroy(context);
    return all_met ? EXIT_SUCCESS : EXIT_MISSED;
}
