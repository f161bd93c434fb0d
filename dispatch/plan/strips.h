/* The strips of the backward pass: runs of a KV head's rows, which follow from the call's lengths.
 *
 * dK and dV are the sum of the strips' shares, added in order. So one task may run a whole head, or
 * many tasks a strip each, and the bits are the same. */
#ifndef LOWTRI_DISPATCH_PLAN_STRIPS_H
#define LOWTRI_DISPATCH_PLAN_STRIPS_H

#include "dispatch/plan/plan.h"

/* The keys that some folded rows reach. */
struct range lowtri_keys_of_rows(const struct call *call, const struct sequence *sequence,
                                 struct range rows);

/* A measure of their work. */
int64_t lowtri_strip_pairs(const struct call *call, const struct sequence *sequence,
                           struct range rows);

/* The strip that starts at `row`. Only a head with no rows has an empty one. */
struct range lowtri_strip_at(const struct call *call, const struct sequence_plan *plan,
                             int64_t row);

/* One KV head's `rows`, against the `keys` among those that they reach. */
struct job lowtri_backward_job(const lowtri_plan *plan, const struct sequence_plan *owner,
                               int64_t kv_head, struct range rows, struct range keys);

/* Adds its share to `sums`. It leaves the statistics that the bias's and the sinks' phases read. */
void lowtri_differentiate_strip(const lowtri_plan *plan, const struct sequence_plan *owner,
                                int64_t kv_head, struct range rows, const struct key_sums *sums,
                                void *scratch);

static inline void clear_key_sums(const struct key_sums *sums, const struct sequence *sequence) {
    memset(sums->is_touched, 0, (size_t)divide_up(sequence->keys, BACKWARD_KEY_TILE));
}

#endif
