/* Timing on a noisy machine. Contenders take turns in random order, and are compared round by
 * round, so that drift which outlasts a round cancels. */
#ifndef LOWTRI_MEASURE_TIMING_H
#define LOWTRI_MEASURE_TIMING_H

#include <stdbool.h>
#include <stdint.h>

/* Seconds on the monotonic clock. */
double lowtri_now(void);

/* Sorts `values`, of which there is at least one, and interpolates between them. */
double lowtri_quantile(double *values, int64_t count, double fraction);

#define INTERVAL_CONFIDENCE 0.99

enum {
    MIN_ROUNDS = 8, /* fewer give no interval at that confidence */
    MAX_ROUNDS = 512,
};

struct interval {
    double median, low, high;
};

/* Sorts `values`, at most MAX_ROUNDS positive numbers, and bounds their true median by two of them,
 * which assumes no distribution. With fewer than MIN_ROUNDS the bounds are 0 and infinity. */
struct interval lowtri_median_interval(double *values, int count);

/* Of baseline[i] / candidate[i]. The candidate is faster beyond the noise when `low` is above 1. */
struct interval lowtri_speedup(const double *baseline, const double *candidate, int rounds);

struct contender {
    void (*prepare)(void *argument); /* optional and untimed, before each turn */
    void (*run)(void *argument);
    void *argument;
    double seconds[MAX_ROUNDS]; /* the result: for one run, in each round */
};

struct timing_budget {
    double seconds;             /* past `min_rounds`, no round starts that would overrun this */
    int min_rounds, max_rounds; /* zero is MIN_ROUNDS and MAX_ROUNDS */
    int runs_per_turn;          /* zero is one; the turn's time is their median */
    bool (*should_stop)(void);  /* optional, asked before each turn; overrules `min_rounds` */
    uint64_t seed;
};

/* Returns how many rounds were completed. Warm the contenders up first, as checking them does. */
int lowtri_time_rounds(struct contender *contenders, int count, const struct timing_budget *budget);

/* The median of a contender's rounds. */
double lowtri_median_seconds(const struct contender *contender, int rounds);

#endif
