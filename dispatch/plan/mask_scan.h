/* The phase that summarises dense masks, so that jobs can tell full and empty tiles at a glance. */
#ifndef LOWTRI_DISPATCH_PLAN_MASK_SCAN_H
#define LOWTRI_DISPATCH_PLAN_MASK_SCAN_H

#include "dispatch/plan/steering.h"
#include "dispatch/validate/call.h"

struct mask_scans {
    const struct kernel_set *kernels;
    int64_t task_count;
    struct mask_scan {
        int64_t heads, queries, keys;                 /* with broadcast axes counted once */
        int64_t run_count, runs_per_task, task_count; /* a run is a few queries of one head */
    } masks[MAX_DENSE_MASKS];
};

/* Gives each dense mask of `call` a summary, of the first `queries` rows and `keys` columns. */
struct mask_scans lowtri_plan_scans(struct call *call, const struct kernel_set *kernels,
                                    int64_t queries, int64_t keys, struct arena *arena);

void lowtri_scan_rows(const struct call *call, const struct mask_scans *scans, int64_t task,
                      struct trace *trace);

#endif
