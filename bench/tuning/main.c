/* lowtri-tuning-bench [ROW...]: measures the tuner and the pool. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/tuning/rows.h"
#include "dispatch/api/context.h"

enum { EXIT_BROKEN = 2 };

void lowtri_bench_require(lowtri_status status, const lowtri_error *error) {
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
    lowtri_bench_require(lowtri_workload_create(context, shape, 2, &workload, &error), &error);
    return workload;
}

void lowtri_bench_check(const struct trial *trial) {
    lowtri_error error;
    lowtri_bench_require(lowtri_check_trial(trial, &error), &error);
}

struct interval lowtri_bench_cost(struct trial trial, struct trial reference, double seconds) {
    struct trial trials[2] = {trial, reference};
    struct series series[2];
    lowtri_bench_check(&trial);
    lowtri_bench_check(&reference);
    const int rounds =
        lowtri_time_trials(trials, series, 2, (struct timing_budget){.seconds = seconds}, NULL);
    return lowtri_speedup(series[0].seconds, series[1].seconds, rounds);
}

void lowtri_bench_print(const char *label, struct interval ratio) {
    printf("  %-46s %.3f (%.3f to %.3f)\n", label, ratio.median, ratio.low, ratio.high);
}

static const struct {
    const char *name, *title;
    void (*run)(lowtri_context *context);
} rows[] = {
    {"search", "time after tuning from a bad start, over an exhaustive search's",
     lowtri_bench_search},
    {"suite", "time with the profile, over the default's", lowtri_bench_suite},
    {"scaling", "gain from a second thread, over the FMA probe's", lowtri_bench_scaling},
    {"scaling-model", "the bound on the speedup with many ideal cores", lowtri_bench_scaling_model},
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
                printf("  %-13s %s\n", rows[row].name, rows[row].title);
            return strcmp(argv[i], "--help") == 0 ? EXIT_SUCCESS : EXIT_BROKEN;
        }
        is_chosen[row] = true;
    }

    lowtri_context *context = NULL;
    lowtri_error error;
    lowtri_bench_require(lowtri_context_create(NULL, &context, &error), &error);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%s, %s, threads: %d. Ratios are medians, with 99%% intervals.\n",
           lowtri_context_topology(context)->cpu_name, lowtri_context_kernels(context)->name,
           lowtri_context_threads(context));
    for (int row = 0; row < ROW_COUNT; row++) {
        if (argc > 1 && !is_chosen[row]) continue;
        printf("\n%s: %s\n", rows[row].name, rows[row].title);
        rows[row].run(context);
    }
    lowtri_context_destroy(context);
    return EXIT_SUCCESS;
}
