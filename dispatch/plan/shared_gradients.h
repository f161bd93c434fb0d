/* The gradients of the bias and the sinks, which many heads and sequences may share. A task owns
 * some of their entries, and sums each in doubles and in a fixed order. */
#ifndef LOWTRI_DISPATCH_PLAN_SHARED_GRADIENTS_H
#define LOWTRI_DISPATCH_PLAN_SHARED_GRADIENTS_H

#include "dispatch/plan/plan.h"

/* In a job of the bias. Its order of summing follows from this, so no tiling may change it. */
enum { BIAS_ROWS = 256 };

/* Beside the kernel's own. */
size_t lowtri_bias_scratch_bytes(const struct call *call, const struct gradient_view *gradients);

int64_t lowtri_bias_tasks(const struct call *call, const struct gradient_view *gradients);
void lowtri_differentiate_bias(const lowtri_plan *plan, int64_t task, void *scratch);

/* A task is a head. */
void lowtri_differentiate_sink(const lowtri_plan *plan, int64_t head, void *scratch);

#endif
