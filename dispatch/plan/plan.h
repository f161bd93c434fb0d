/* A whole call as phases of independent tasks, laid out in one piece of memory. */
#ifndef LOWTRI_DISPATCH_PLAN_PLAN_H
#define LOWTRI_DISPATCH_PLAN_PLAN_H

#include "dispatch/plan/mask_scan.h"
#include "dispatch/plan/rounds.h"
#include "dispatch/plan/run_job.h"

struct phase {
    void (*run)(const lowtri_plan *plan, int64_t task, void *scratch);
    int64_t task_count;
    int64_t tasks_per_group; /* runs of this many tasks read the same memory */
    int64_t first_task;      /* as `run` counts them */
};

/* Times a plan whose tasks the host runs, if it has a recorder. */
struct stopwatch {
    struct recorder *recorder;
    _Atomic int64_t start, finished_tasks;
};

struct lowtri_plan {
    struct call call;
    const struct gradient_view *gradients; /* for the backward pass */
    const struct kernel_set *kernels;      /* for what belongs to no sequence */
    struct trace *trace;
    struct stopwatch stopwatch;
    int64_t workers;
    size_t scratch_bytes; /* for each worker */
    char *scratch;

    int64_t phase_count, mask_phases; /* the latter come first */
    struct phase *phases;
    struct mask_scans scans;
    int64_t index_tasks, sequence_count, merge_count;
    struct late_merge *merges;
    int64_t whole_heads; /* of the backward pass */
    struct rounds rounds;
    double work;
    struct sequence_plan *sequences; /* in the order of their tasks */
};

const struct sequence_plan *lowtri_owner_of(const lowtri_plan *plan, int64_t task);

/* What the sequences of a call add up to. */
struct totals {
    double work, heaviest;
    int64_t tasks, queries, keys;
    size_t scratch_bytes;
    bool needs_scans;
    struct tiling tiling; /* of the heaviest */
};

/* All but its work and its need of scans. */
static inline void add_to_totals(struct totals *totals, const struct sequence_plan *plan,
                                 size_t scratch_bytes) {
    if (scratch_bytes > totals->scratch_bytes) totals->scratch_bytes = scratch_bytes;
    if (plan->work >= totals->heaviest) {
        totals->heaviest = plan->work;
        totals->tiling = plan->tiling;
    }
    totals->tasks += plan->task_count;
    totals->queries = max64(totals->queries, plan->sequence.live_queries);
    totals->keys = max64(totals->keys, plan->sequence.live_keys.end);
}

/* What a call needs, known before there is memory for it. */
struct plan_needs {
    size_t shared_bytes, scratch_bytes;
    int64_t useful_workers; /* with more, waking them would cost more than they save */
    bool could_use_more;    /* than were offered */
    int64_t pool_threads;   /* the tuned limit for the context's own pool, or zero */
    enum placement placement;
};

struct plan_needs lowtri_measure_plan(const struct request *request);

/* For as many workers as were measured, or in the forward pass fewer. SIZE_MAX if that overflows.
 */
size_t lowtri_plan_bytes(const struct plan_needs *needs, int64_t workers);

lowtri_plan *lowtri_build_plan(const struct request *request, void *memory);

/* lowtri_plan_run, without its checks. */
void lowtri_run_task(const lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker);

#endif
