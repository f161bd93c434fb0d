#include "tune/trial.h"

#include <math.h>

#include "dispatch/api/context.h"
#include "measure/check.h"

static void run(void *argument) {
    struct trial *trial = argument;
    lowtri_context_force_tiling(trial->context, &trial->tiling);
    trial->has_failed |= lowtri_workload_run(trial->workload, trial->context, NULL) != LOWTRI_OK;
    lowtri_context_force_tiling(trial->context, NULL);
}

void lowtri_enter_trial(struct trial *trial, struct contender *contender) {
    *contender = (struct contender){.run = run, .argument = trial};
}

lowtri_status lowtri_check_trial(const struct trial *trial, lowtri_error *error) {
    lowtri_context_force_tiling(trial->context, &trial->tiling);
    const lowtri_status status = lowtri_check_call(trial->context, &trial->workload->call, error);
    lowtri_context_force_tiling(trial->context, NULL);
    return status;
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
