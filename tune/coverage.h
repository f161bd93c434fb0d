/* What a tuning means for the recorded calls as a whole. */
#ifndef LOWTRI_TUNE_COVERAGE_H
#define LOWTRI_TUNE_COVERAGE_H

#include "measure/recording.h"
#include "measure/statistics.h"

struct class_gain {
    struct problem problem;
    struct interval speedup; /* over the default */
};

/* The share of the recorded time that finds an entry in the context's profile. */
double lowtri_covered_share(const lowtri_context *context, const struct recording *recording);

/* Of all the recorded time. Calls of a class that is not listed gain nothing. */
struct interval lowtri_expected_gain(const lowtri_context *context,
                                     const struct recording *recording,
                                     const struct class_gain *gains, int count);

#endif
