#include "measure/timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "measure/random.h"

double lowtri_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double lowtri_quantile(double *values, int64_t count, double fraction) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    const double rank = fraction * (double)(count - 1);
    const double below = values[(int64_t)floor(rank)], above = values[(int64_t)ceil(rank)];
    return below + (above - below) * (rank - floor(rank));
}

/* Each value falls below the true median as a fair coin falls heads. So the median lies under
 * values[rank] with the probability of at most `rank` heads. */
struct interval lowtri_median_interval(double *values, int count) {
    struct interval interval = {lowtri_quantile(values, count, 0.5), 0, INFINITY};
    double exactly = ldexp(1, -count), at_most = exactly;
    for (int rank = 0; 2 * at_most <= 1 - INTERVAL_CONFIDENCE; rank++) {
        interval.low = values[rank];
        interval.high = values[count - 1 - rank];
        exactly *= (double)(count - rank) / (rank + 1);
        at_most += exactly;
    }
    return interval;
}

struct interval lowtri_speedup(const double *baseline, const double *candidate, int rounds) {
    double ratios[MAX_ROUNDS];
    for (int i = 0; i < rounds; i++) ratios[i] = baseline[i] / candidate[i];
    return lowtri_median_interval(ratios, rounds);
}

double lowtri_median_seconds(const struct contender *contender, int rounds) {
    double seconds[MAX_ROUNDS];
    memcpy(seconds, contender->seconds, (size_t)rounds * sizeof *seconds);
    return lowtri_quantile(seconds, rounds, 0.5);
}

static double time_turn(const struct contender *contender, int runs) {
    double seconds[MAX_ROUNDS];
    runs = runs < 1 ? 1 : runs < MAX_ROUNDS ? runs : MAX_ROUNDS;
    if (contender->prepare) contender->prepare(contender->argument);
    for (int i = 0; i < runs; i++) {
        const double start = lowtri_now();
        contender->run(contender->argument);
        seconds[i] = lowtri_now() - start;
    }
    return lowtri_quantile(seconds, runs, 0.5);
}

/* Draws each turn from those still to come, which NaN marks. False when told to stop. */
static bool time_round(struct contender *contenders, int count, int round,
                       const struct timing_budget *budget, uint64_t *state) {
    for (int i = 0; i < count; i++) contenders[i].seconds[round] = NAN;
    for (int left = count; left > 0; left--) {
        if (budget->should_stop && budget->should_stop()) return false;
        struct contender *next = contenders;
        for (int64_t skip = random_below(state, left); !isnan(next->seconds[round]) || skip-- > 0;)
            next++;
        next->seconds[round] = time_turn(next, budget->runs_per_turn);
    }
    return true;
}

int lowtri_time_rounds(struct contender *contenders, int count,
                       const struct timing_budget *budget) {
    const int least = budget->min_rounds ? budget->min_rounds : MIN_ROUNDS;
    const int most =
        budget->max_rounds && budget->max_rounds < MAX_ROUNDS ? budget->max_rounds : MAX_ROUNDS;
    const double start = lowtri_now();
    uint64_t state = budget->seed;
    int rounds = 0;
    while (rounds < most && time_round(contenders, count, rounds, budget, &state)) {
        rounds++;
        const double after_next = (lowtri_now() - start) * (rounds + 1) / rounds;
        if (rounds >= least && after_next > budget->seconds) break;
    }
    return rounds;
}
