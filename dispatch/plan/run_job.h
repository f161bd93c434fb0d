/* The phase that computes attention. */
#ifndef LOWTRI_DISPATCH_PLAN_RUN_JOB_H
#define LOWTRI_DISPATCH_PLAN_RUN_JOB_H

#include "dispatch/plan/sequence_plan.h"

/* Runs one of a sequence's jobs, or blanks the padded rows of one of its KV heads. */
void lowtri_run_sequence_task(const struct call *call, const struct sequence_plan *plan,
                              int64_t task, void *scratch, struct trace *trace);

/* Unfinished rows, as [KV head][part][row]. */
struct part_list {
    struct softmax_state *states;
    int64_t count, rows;
    int64_t first_row; /* of the sequence that is being merged */
};

static inline struct part_list parts_of(const struct sequence_plan *plan) {
    return (struct part_list){plan->parts, plan->part_count, plan->rows, 0};
}

enum { MERGED_PIECES = 3 };

/* A sequence that shares keys has those before them, the shared ones, and those after. */
struct late_merge {
    int64_t sequence;
    struct part_list pieces[MERGED_PIECES];
};

void lowtri_merge_pieces(const struct call *call, const struct kernel_set *kernels,
                         const struct late_merge *merge, void *scratch);

#endif
