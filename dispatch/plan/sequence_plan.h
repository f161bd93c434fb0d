/* How one sequence is cut into jobs.
 *
 * What changes rounding (the kernels, the method and the parts of the keys) follows from the
 * sequence's own live lengths alone. The workers decide only how rows are grouped and ordered. */
#ifndef LOWTRI_DISPATCH_PLAN_SEQUENCE_PLAN_H
#define LOWTRI_DISPATCH_PLAN_SEQUENCE_PLAN_H

#include <stdatomic.h>

#include "dispatch/plan/chooser.h"
#include "dispatch/plan/steering.h"
#include "dispatch/validate/call.h"
#include "kernels/contract/backward.h"

struct measured_sequence;

/* What to plan. */
struct request {
    const struct chooser *chooser;
    struct steering steering;
    const struct call *call;
    int64_t workers;
    const struct gradient_view *gradients; /* for the backward pass */
    bool only_counts;
    struct measured_sequence *first; /* may be NULL; its `workers` start out zero */
};

/* A job is one strip of the rows, for one set of KV heads, against some parts of the keys. */
struct sequence_plan {
    struct sequence sequence;
    struct tiling tiling;
    struct method method;
    double work;   /* roughly, in multiply-adds */
    int64_t peers; /* about how many such sequences run beside each other */
    bool is_piece; /* of the keys of some rows, which all stay in `parts` for a later phase */

    int64_t rows; /* live and folded, for each KV head */
    int64_t strip_rows, most_strip_rows, strip_count;
    int64_t first_split, part_keys, part_count;
    int64_t job_parts, part_sets; /* the parts in a job, and the jobs that share them all out */
    int64_t job_heads, most_job_heads; /* each "most" holds for any number of workers */
    int64_t wave_size; /* sets of heads whose jobs take turns, so that the long ones come early */

    /* The jobs, then one task for each KV head if there are padded rows to blank. */
    int64_t first_task, job_count, task_count;
    struct softmax_state *parts;     /* [kv_head][part][row], if there are several parts */
    _Atomic int32_t *finished_parts; /* [kv_head][strip] */

    int64_t most_strip_pairs; /* in the backward pass, whose tasks are the heads that run whole */
};

/* What measuring found of a call's first sequence, so that building need not plan it again. */
struct measured_sequence {
    int64_t workers;
    struct sequence_plan plan;
    size_t scratch_bytes;
};

struct job_place {
    int64_t kv_head, strip, part;
};

struct problem lowtri_problem_of(const struct call *call, const struct sequence *sequence);

/* Asks for AMX's tiles if the method needs them, and changes its kernels if they are refused. */
void lowtri_secure_tiles(const struct request *request, struct method *method);

bool lowtri_may_skip_weightless(const struct call *call, const struct sequence *sequence);

struct sequence_plan lowtri_plan_sequence(const struct request *request,
                                          const struct sequence *sequence, int64_t peers);

/* Runs of this many jobs share K and V. */
static inline int64_t jobs_per_wave(const struct sequence_plan *plan) {
    return plan->wave_size * plan->strip_count * plan->part_sets;
}

struct job_place lowtri_place_job(const struct call *call, const struct sequence_plan *plan,
                                  int64_t job);
struct job lowtri_job_at(const struct call *call, const struct sequence_plan *plan,
                         struct job_place place);

#endif
