/* How the backward pass is cut into tasks: whole KV heads while they keep the workers busy, and
 * the strips of the others. */
#ifndef LOWTRI_DISPATCH_PLAN_BACKWARD_PLAN_H
#define LOWTRI_DISPATCH_PLAN_BACKWARD_PLAN_H

#include "dispatch/plan/plan.h"

/* Lays out the plan's sequences, rounds and gradients. With an empty arena this only measures. */
struct totals lowtri_plan_backward(const struct request *request, lowtri_plan *plan,
                                   struct arena *arena);

/* The whole heads come first, and then the strips of the first round. */
void lowtri_run_head_or_strip(const lowtri_plan *plan, int64_t task, void *scratch);

#endif
