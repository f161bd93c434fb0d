/* The rows of lowtri-tuning-bench. Each prints its figures. */
#pragma once

#include "tune/show.h"

extern "C" {
#include "tune/candidates.h"
#include "tune/search.h"
}

void bench_search(lowtri_context *context);
void bench_suite(lowtri_context *context);
void bench_scaling(lowtri_context *context);
void bench_scaling_model(lowtri_context *context);
void bench_crowding(lowtri_context *context);
void bench_overhead(lowtri_context *context);

inline trial default_trial(lowtri_context *context, Workload &data) {
    return {context, &data, default_tiling(context, data.shape), false};
}

/* The time of `subject` over that of `reference`, from checked, interleaved runs. */
interval cost(trial subject, trial reference, double seconds);

void print_ratio(const std::string &label, interval ratio);
