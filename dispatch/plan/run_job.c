#include "dispatch/plan/run_job.h"

/* Adds each row's parts in the order of their keys. With no parts, the rows come out blank. */
static void merge_rows(const struct sequence_plan *plan, const struct job *job, int64_t part_count,
                       struct softmax_state *merged) {
    const struct kernel_set *kernels = plan->tiling.kernels;
    const int64_t width = job->cache->v.width, group = job->query->group;
    for (int64_t row = job->rows.begin; row < job->rows.end; row++) {
        const int64_t first = job->kv_head * part_count * plan->rows + row;
        clear_state(merged, width);
        for (int64_t part = 0; part < part_count; part++) {
            const float max = state_at(plan->parts, first + part * plan->rows, width)->max;
            if (max > merged->max) merged->max = max;
        }
        for (int64_t part = 0; part < part_count; part++)
            kernels->add_part(merged, state_at(plan->parts, first + part * plan->rows, width),
                              width);
        const struct row_output output =
            output_of(job, job->kv_head * group + row % group, row / group);
        kernels->finish_row(merged, &output);
    }
}

/* Whoever finishes a strip's last part merges it, so merging needs no phase and nobody waits. */
static void run_job(const struct call *call, const struct sequence_plan *plan, int64_t index,
                    void *scratch, struct trace *trace) {
    const struct job_place place = lowtri_place_job(call, plan, index);
    struct job job = lowtri_job_at(call, plan, place);
    job.trace = trace ? &trace->kernels : NULL;
    if (plan->method.list_algorithm)
        plan->method.kernels->attend_with_lists(&job, scratch);
    else
        plan->method.algorithm->attend(&job, scratch);
    if (plan->part_count == 1) return;

    _Atomic int32_t *finished =
        &plan->finished_parts[place.kv_head * plan->strip_count + place.strip];
    if (!is_last_to_finish(finished, plan->part_sets)) return;
    for (int64_t head = 0; head < job.head_count; head++) {
        const struct job share = job_of_head(&job, head);
        merge_rows(plan, &share, plan->part_count, scratch);
    }
}

void lowtri_run_sequence_task(const struct call *call, const struct sequence_plan *plan,
                              int64_t task, void *scratch, struct trace *trace) {
    if (task < plan->job_count) {
        run_job(call, plan, task, scratch, trace);
        return;
    }
    struct job padding = job_in(call, &plan->sequence, plan->method);
    padding.kv_head = task - plan->job_count;
    padding.rows = (struct range){plan->rows, plan->sequence.queries * call->query.group};
    merge_rows(plan, &padding, 0, scratch);
}
