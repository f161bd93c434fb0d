/* One experiment: checked, timed in rounds, and summarised. */
#pragma once

#include "bench/report/experiment.h"

/* On the clock of lowtri_now. */
struct Deadlines {
    double aim;   /* past the fewest rounds, none starts that would end after this */
    double limit; /* no call starts after this */
};

/* An interruption, or a limit that comes before MIN_ROUNDS rounds, leaves it unmeasured. */
void measure(Experiment &experiment, lowtri_context *context, Deadlines deadlines, int max_rounds);

/* FLOP/s of the fastest instruction that the contender may use for this shape. */
double probe_peak(lowtri_context *context, const struct shape &shape, const Contender &contender);
