/* A file from LOWTRI_RECORD, as shapes to time. */
#ifndef LOWTRI_MEASURE_RECORDING_H
#define LOWTRI_MEASURE_RECORDING_H

#include "dispatch/record/summary.h"
#include "measure/shape.h"

/* The costliest first. It has at least one tally. */
struct recording {
    struct call_summary summary;
    struct shape shapes[MAX_TALLIES]; /* of each tally's longest sequence */
    double seconds, tuned_seconds;    /* of all calls, and of those that found a profile entry */
};

/* Messages start with the path. */
lowtri_status lowtri_read_recording(const char *path, struct recording *recording,
                                    lowtri_error *error);

/* Fills the rest from `summary`. */
lowtri_status lowtri_shape_recording(struct recording *recording, lowtri_error *error);

/* Those of the costliest calls, or zero if this machine has fewer CPUs. */
int lowtri_recorded_threads(const struct recording *recording);

/* Training and reproducible calls neither use a profile nor have a shape of their own here. */
static inline bool is_plain_inference(const struct call_kind *kind) {
    return !has_call_trait(kind, CALL_BACKWARD) && !has_call_trait(kind, CALL_DROPOUT) &&
           !has_call_trait(kind, CALL_REPRODUCIBLE);
}

/* A pool of shared keys has the queries of many steps. */
static inline bool is_recorded_step(const struct call_tally *tally) {
    return is_generation_step(tally->queries) || has_call_trait(&tally->kind, CALL_SHARED_KEYS);
}

static inline double seconds_of(const struct call_tally *tally) {
    return 1e-9 * (double)tally->nanoseconds;
}

#endif
