#include "tune/trial.h"

#include <math.h>

#include "measure/check.h"

static const struct tiling *forced_tiling(const struct trial *trial) {
    return trial->tiling.kernels ? &trial->tiling : NULL;
}

static void run(void *argument) {
    struct trial *trial = argument;
    trial->has_failed |= lowtri_workload_run(trial->workload, trial->context, forced_tiling(trial),
                                             NULL) != LOWTRI_OK;
}

void lowtri_enter_trial(struct trial *trial, struct contender *contender) {
    *contender = (struct contender){.run = run, .argument = trial};
}

lowtri_status lowtri_check_trial(const struct trial *trial, lowtri_error *error) {
    return lowtri_check_call(trial->context, &trial->workload->call, forced_tiling(trial), error);
}

double lowtri_time_trial(struct trial *trial) {
    const double start = lowtri_now();
    run(trial);
    return lowtri_now() - start;
}

int lowtri_runs_per_turn(double call_seconds) {
    const double turn_seconds = 0.002;
    return (int)fmin(ceil(turn_seconds / call_seconds), 100);
}
