/* One experiment, on Google Benchmark. */
#pragma once

#include <csignal>

#include "bench/report/experiment.h"

/* Set from a signal handler, to stop after the round under way. */
extern volatile std::sig_atomic_t is_interrupted;

/* Checks every contender's output, then times MIN_ROUNDS rounds and as many more as end by
 * `deadline`, on the clock of lowtri_now. An interruption may leave it unmeasured. */
void measure(Experiment &experiment, lowtri_context *context, double deadline, int max_rounds);

/* FLOP/s of the fastest instruction that the contender may use for this shape. */
double probe_peak(lowtri_context *context, const struct shape &shape, const Contender &contender);
