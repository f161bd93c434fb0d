/* Which experiments a run consists of. */
#pragma once

#include "bench/report/experiment.h"
#include "bench/report/options.h"

/* Throws if a shape is invalid or too large for memory. */
std::vector<Experiment> design_experiments(const Options &options, lowtri_context *context);

/* One kernel against itself, ten times over. */
std::vector<Experiment> design_self_check(const Options &options, lowtri_context *context);
