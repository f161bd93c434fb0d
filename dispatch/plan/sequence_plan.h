/* How one sequence is cut into jobs.
 *
 * What changes rounding (the kernels, the method and the parts of the keys) follows from the
 * sequence's own live lengths alone. The workers decide only how rows are grouped and ordered. */
#ifndef LOWTRI_DISPATCH_PLAN_SEQUENCE_PLAN_H
#define LOWTRI_DISPATCH_PLAN_SEQUENCE_PLAN_H

#include <stdatomic.h>

#include "dispatch/profile/tiling.h"
#include "kernels/contract/job.h"

struct sequence_plan {
    struct sequence sequence;
    struct tiling tiling;
    struct method method;
    double work; /* roughly, in multiply-adds */

    int64_t rows; /* live and folded, for each KV head */
    int64_t block_rows, block_count;
    int64_t first_split, part_keys, part_count;
    int64_t job_heads, most_job_heads; /* for these workers, and for any */
    int64_t
        band_size; /* sets of job_heads whose jobs take turns, so that the long ones come early */

    /* The jobs, then one task for each KV head if there are padded rows to blank. */
    int64_t first_task, job_count, task_count;
    struct row_total *partials;      /* [kv_head][part][row], if there are several parts */
    _Atomic int32_t *finished_parts; /* [kv_head][block] */
};

struct job_place {
    int64_t kv_head, block, part;
};

struct sequence_plan lowtri_plan_sequence(const lowtri_context *context, const struct call *call,
                                          int64_t index, int64_t workers);

struct job_place lowtri_place_job(const struct call *call, const struct sequence_plan *plan,
                                  int64_t job);
struct job lowtri_job_at(const struct call *call, const struct sequence_plan *plan,
                         struct job_place place);

#endif
