#include "tune/trial.h"

#include "measure/check/check.h"

static const struct tiling *forced_tiling(const struct trial *trial) {
    return trial->tiling.kernels ? &trial->tiling : NULL;
}

lowtri_status lowtri_check_trial(const struct trial *trial, lowtri_error *error) {
    return lowtri_check_call(trial->context, &trial->workload->call, forced_tiling(trial), error);
}

double lowtri_time_trial(struct trial *trial) {
    const double start = lowtri_now();
    trial->has_failed |= lowtri_workload_run(trial->workload, trial->context, forced_tiling(trial),
                                             NULL) != LOWTRI_OK;
    return lowtri_now() - start;
}

int lowtri_time_trials(struct trial *trials, struct series *series, int count,
                       struct timing_budget budget, bool (*should_stop)(void)) {
    const double turn_seconds = 0.0015; /* outlasts the waking of threads */
    struct rounds rounds = lowtri_begin_rounds(series, count, budget);
    for (int next; !(should_stop && should_stop()) && (next = lowtri_next_turn(&rounds)) >= 0;) {
        struct turn turn;
        lowtri_begin_turn(&turn, 0, turn_seconds);
        while (lowtri_add_call(&turn, lowtri_time_trial(&trials[next]))) continue;
        lowtri_end_turn(&rounds, lowtri_turn_median(&turn));
    }
    return rounds.finished;
}
