/* The forward pass: a plan for each sequence, or for each piece of those that share keys. */
#ifndef LOWTRI_DISPATCH_PLAN_FORWARD_PLAN_H
#define LOWTRI_DISPATCH_PLAN_FORWARD_PLAN_H

#include "dispatch/plan/plan.h"

/* Fills in the plan's sequences and its merges. With an empty arena this only measures. */
struct totals lowtri_plan_forward(const struct request *request, lowtri_plan *plan,
                                  struct arena *arena);

#endif
