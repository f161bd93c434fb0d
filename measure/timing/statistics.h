/* Statistics for times on a noisy machine. They assume no distribution, and shrug off stalls. */
#ifndef LOWTRI_MEASURE_TIMING_STATISTICS_H
#define LOWTRI_MEASURE_TIMING_STATISTICS_H

#include <stdint.h>

#define INTERVAL_CONFIDENCE 0.99

enum {
    MIN_ROUNDS = 8, /* fewer give no interval at that confidence */
    MAX_ROUNDS = 512,
};

struct interval {
    double median, low, high;
};

/* Sorts `values`, of which there is at least one, and interpolates between them. */
double lowtri_quantile(double *values, int64_t count, double fraction);

/* Bounds the true median of at most MAX_ROUNDS positive numbers by two of them. With fewer than
 * MIN_ROUNDS the bounds are 0 and infinity. */
struct interval lowtri_median_interval(const double *values, int count);

/* Of baseline[i] / candidate[i]. The candidate is faster beyond the noise when `low` is above 1. */
struct interval lowtri_speedup(const double *baseline, const double *candidate, int rounds);

#endif
