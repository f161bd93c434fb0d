#include "dispatch/plan/run_job.h"

static const struct softmax_state *part_at(const struct part_list *list, const struct job *job,
                                           int64_t part, int64_t row) {
    const int64_t index = (job->kv_head * list->count + part) * list->rows + list->first_row + row;
    return state_at(list->states, index, job->cache->v.width);
}

/* Adds each row's parts in the order of their keys. With no parts, the rows come out blank. */
static void merge_rows(const struct job *job, const struct part_list *lists, int list_count,
                       struct softmax_state *merged) {
    const struct kernel_set *kernels = job->method.kernels;
    const int64_t width = job->cache->v.width, group = job->query->group;
    for (int64_t row = job->rows.begin; row < job->rows.end; row++) {
        clear_state(merged, width);
        for (int i = 0; i < list_count; i++) {
            for (int64_t part = 0; part < lists[i].count; part++) {
                const float max = part_at(&lists[i], job, part, row)->max;
                if (max > merged->max) merged->max = max;
            }
        }
        for (int i = 0; i < list_count; i++) {
            for (int64_t part = 0; part < lists[i].count; part++)
                kernels->add_part(merged, part_at(&lists[i], job, part, row), width);
        }
        const struct row_output output =
            output_of(job, job->kv_head * group + row % group, row / group);
        kernels->finish_row(merged, &output);
    }
}

void lowtri_merge_pieces(const struct call *call, const struct kernel_set *kernels,
                         const struct late_merge *merge, void *scratch) {
    const struct sequence sequence = lowtri_sequence_at(&call->args, merge->sequence);
    const int64_t live_rows = sequence.live_queries * call->query.group;
    struct job job = job_in(call, &sequence, (struct method){.kernels = kernels});
    for (; job.kv_head < call->args.kv_heads; job.kv_head++) {
        job.rows = (struct range){0, live_rows};
        merge_rows(&job, merge->pieces, MERGED_PIECES, scratch);
        job.rows = (struct range){live_rows, sequence.queries * call->query.group};
        merge_rows(&job, NULL, 0, scratch);
    }
}

/* Counts one of `part_count` parts as finished. The last leaves zero, for the plan's next run. */
static bool is_last_to_finish(_Atomic int32_t *finished, int64_t part_count) {
    if (atomic_fetch_add_explicit(finished, 1, memory_order_acq_rel) + 1 < part_count) return false;
    atomic_store_explicit(finished, 0, memory_order_relaxed);
    return true;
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
    if (plan->part_count == 1 || plan->is_piece) return;

    _Atomic int32_t *finished =
        &plan->finished_parts[place.kv_head * plan->strip_count + place.strip];
    if (!is_last_to_finish(finished, plan->part_sets)) return;
    const struct part_list parts = parts_of(plan);
    for (int64_t head = 0; head < job.head_count; head++) {
        const struct job share = job_of_head(&job, head);
        merge_rows(&share, &parts, 1, scratch);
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
    merge_rows(&padding, NULL, 0, scratch);
}
