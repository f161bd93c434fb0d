/* Shares a time budget among experiments. */
#pragma once

#include "bench/report/experiment.h"
#include "bench/report/options.h"

/* With `may_leave_out`, the costliest are left unmeasured until the rest fit. Throws if none
 * does. Shows progress on stderr. */
void run_within_budget(const Options &options, std::vector<Experiment> &experiments,
                       lowtri_context *context);
