#include "measure/timing/statistics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
 * sorted[rank] with the probability of at most `rank` heads. */
struct interval lowtri_median_interval(const double *values, int count) {
    double sorted[MAX_ROUNDS];
    memcpy(sorted, values, (size_t)count * sizeof *sorted);
    struct interval interval = {lowtri_quantile(sorted, count, 0.5), 0, INFINITY};
    double exactly = ldexp(1, -count), at_most = exactly;
    for (int rank = 0; 2 * at_most <= 1 - INTERVAL_CONFIDENCE; rank++) {
        interval.low = sorted[rank];
        interval.high = sorted[count - 1 - rank];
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
