/* The rows of lowtri-tuning-bench. Each prints its figures. */
#ifndef LOWTRI_BENCH_TUNING_ROWS_H
#define LOWTRI_BENCH_TUNING_ROWS_H

#include "tune/trial.h"

void lowtri_bench_search(lowtri_context *context);
void lowtri_bench_suite(lowtri_context *context);
void lowtri_bench_scaling(lowtri_context *context);
void lowtri_bench_scaling_model(lowtri_context *context);
void lowtri_bench_crowding(lowtri_context *context);
void lowtri_bench_overhead(lowtri_context *context);

/* These end the program on a failure. */
void lowtri_bench_require(lowtri_status status, const lowtri_error *error);
struct workload lowtri_bench_workload(lowtri_context *context, const struct shape *shape);
void lowtri_bench_check(const struct trial *trial);

/* The time of `trial` over that of `reference`, from checked, interleaved runs. */
struct interval lowtri_bench_cost(struct trial trial, struct trial reference, double seconds);

void lowtri_bench_print(const char *label, struct interval ratio);

struct shape lowtri_bench_shape(const char *suite_name);

#endif
