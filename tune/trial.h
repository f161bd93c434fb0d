/* One tiling on one workload, as a contender in paired timing. */
#ifndef LOWTRI_TUNE_TRIAL_H
#define LOWTRI_TUNE_TRIAL_H

#include "dispatch/profile/tiling.h"
#include "measure/shapes/workload.h"
#include "measure/timing/rounds.h"

struct trial {
    lowtri_context *context;
    struct workload *workload;
    struct tiling tiling; /* without kernels, the context chooses as usual */
    bool has_failed;      /* a call was refused, so its times mean nothing */
};

/* Whether the tiling gives the right output. */
lowtri_status lowtri_check_trial(const struct trial *trial, lowtri_error *error);

/* The seconds of one more call. */
double lowtri_time_trial(struct trial *trial);

/* Fills one series for each trial, and returns how many rounds were finished. `should_stop` may be
 * NULL; it is asked before each turn, and overrules the fewest rounds. */
int lowtri_time_trials(struct trial *trials, struct series *series, int count,
                       struct timing_budget budget, bool (*should_stop)(void));

#endif
