/* The phase that computes attention. */
#ifndef LOWTRI_DISPATCH_PLAN_RUN_JOB_H
#define LOWTRI_DISPATCH_PLAN_RUN_JOB_H

#include "dispatch/plan/sequence_plan.h"

/* Runs one of a sequence's jobs, or blanks the padded rows of one of its KV heads. */
void lowtri_run_sequence_task(const struct call *call, const struct sequence_plan *plan,
                              int64_t task, void *scratch, struct trace *trace);

#endif
