/* A file from LOWTRI_RECORD, as shapes to time. */
#ifndef LOWTRI_MEASURE_SHAPES_RECORDING_H
#define LOWTRI_MEASURE_SHAPES_RECORDING_H

#include "dispatch/record/summary.h"
#include "measure/shapes/shape.h"

/* The tallies of inference, the costliest first. There is at least one. Training and reproducible
 * calls neither use a profile nor have a shape of their own here, so only their time is kept. */
struct recording {
    struct call_summary summary;
    struct shape shapes[MAX_TALLIES]; /* of each tally's longest sequence */
    double seconds, tuned_seconds;    /* of all calls, and of those that found a profile entry */
    double inference_seconds, step_seconds, training_seconds; /* the first includes the second */
};

/* Takes a `summary` as it was read, and fills the rest. */
lowtri_status lowtri_shape_recording(struct recording *recording, lowtri_error *error);

/* A pool of shared keys has the queries of many steps. */
static inline bool is_recorded_step(const struct call_tally *tally) {
    return is_generation_step(tally->queries) || has_call_trait(&tally->kind, CALL_SHARED_KEYS);
}

static inline double seconds_of(const struct call_tally *tally) {
    return 1e-9 * (double)tally->nanoseconds;
}

#endif
