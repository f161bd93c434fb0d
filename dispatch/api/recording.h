/* What LOWTRI_RECORD keeps of a plan that has run. */
#ifndef LOWTRI_DISPATCH_API_RECORDING_H
#define LOWTRI_DISPATCH_API_RECORDING_H

#include "dispatch/plan/plan.h"
#include "dispatch/record/recorder.h"

/* `threads` were on offer, whether or not the plan used them all. */
void lowtri_record_plan(struct recorder *recorder, const lowtri_plan *plan, int64_t threads,
                        bool on_host_threads, int64_t nanoseconds);

/* lowtri_run_task for a plan with a recorder. The call lasts from the start of its first task to
 * the end of its last. */
void lowtri_run_recorded_task(lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker);

#endif
