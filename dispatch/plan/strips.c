#include "dispatch/plan/strips.h"

#include "kernels/contract/reach.h"

enum {
    ROW_OVERHEAD_KEYS = 32,
    LEAST_STRIP_ROWS = 2 * BAND_ROWS, /* each strip packs K and V anew */
};

struct range lowtri_keys_of_rows(const struct call *call, const struct sequence *sequence,
                                 struct range rows) {
    const int64_t group = call->query.group;
    const struct range queries = {rows.begin / group, divide_up(rows.end, group)};
    return keys_within_reach(&call->mask.rules, sequence, queries);
}

int64_t lowtri_strip_pairs(const struct call *call, const struct sequence *sequence,
                           struct range rows) {
    const int64_t keys = max64(length(lowtri_keys_of_rows(call, sequence, rows)), 0);
    return length(rows) * (keys + ROW_OVERHEAD_KEYS);
}

struct range lowtri_strip_at(const struct call *call, const struct sequence_plan *plan,
                             int64_t row) {
    struct range rows = {row, min64(row + plan->strip_rows, plan->rows)};
    while (length(rows) > LEAST_STRIP_ROWS &&
           lowtri_strip_pairs(call, &plan->sequence, rows) > plan->most_strip_pairs)
        rows.end = round_down(rows.end - 1, BAND_ROWS);
    return rows;
}

struct job lowtri_backward_job(const lowtri_plan *plan, const struct sequence_plan *owner,
                               int64_t kv_head, struct range rows, struct range keys) {
    struct job job = job_in(&plan->call, &owner->sequence, owner->method);
    job.kv_head = kv_head;
    job.rows = rows;
    job.keys = intersection(keys, lowtri_keys_of_rows(&plan->call, &owner->sequence, rows));
    job.trace = plan->trace ? &plan->trace->kernels : NULL;
    return job;
}

static void blank_padded_rows(const struct job *head, const struct matrix *gradients) {
    static const alignas(CACHE_LINE) float zeros[LOWTRI_MAX_WIDTH];
    const struct sequence *sequence = head->sequence;
    const int64_t group = head->query->group;
    for (int64_t row = sequence->live_queries * group; row < sequence->queries * group; row++) {
        char *address =
            row_address(&gradients->tensor, sequence->index, head->kv_head * group + row % group,
                        sequence->first_query + row / group);
        head->method.kernels->narrow_row(address, &gradients->tensor, zeros, gradients->width);
    }
}

void lowtri_differentiate_strip(const lowtri_plan *plan, const struct sequence_plan *owner,
                                int64_t kv_head, struct range rows, const struct key_sums *sums,
                                void *scratch) {
    const struct gradient_view *gradients = plan->gradients;
    const struct job job =
        lowtri_backward_job(plan, owner, kv_head, rows, owner->sequence.live_keys);
    if (!is_empty(rows))
        job.method.kernels->backward->differentiate(&job, gradients, sums, scratch);
    if (rows.begin == 0 && gradients->q.tensor.data) blank_padded_rows(&job, &gradients->q);
}
