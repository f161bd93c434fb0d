/* How the backward pass is cut into tasks.
 *
 * dK and dV sum over a KV head's rows. So those are cut into parts, each with sums of its own,
 * which the last to finish adds in order. The parts follow from the call's lengths and not its
 * threads. */
#ifndef LOWTRI_DISPATCH_PLAN_BACKWARD_PLAN_H
#define LOWTRI_DISPATCH_PLAN_BACKWARD_PLAN_H

#include "dispatch/plan/plan.h"

/* Lays out the plan's sequences and gradients. With an empty arena this only measures. */
struct totals lowtri_plan_backward(const struct request *request, lowtri_plan *plan,
                                   struct arena *arena);

/* The phase of dQ, dK and dV. It leaves the statistics that the bias's and the sinks' phases read.
 */
void lowtri_differentiate_part(const lowtri_plan *plan, int64_t task, void *scratch);

/* One KV head's `rows`, against the `keys` among those that they reach. */
struct job lowtri_backward_job(const lowtri_plan *plan, const struct sequence_plan *owner,
                               int64_t kv_head, struct range rows, struct range keys);

#endif
