/* What each task of a plan does: scan some rows of a mask, run a job, or blank padded rows. */
#include "dispatch/plan/plan.h"
#include "kernels/contract/float_mode.h"

static void scan_rows(const lowtri_plan *plan, int64_t task) {
    int which = 0;
    while (task >= plan->scans[which].task_count) task -= plan->scans[which++].task_count;
    const struct dense_mask *mask = &plan->call.masks[which];
    const struct mask_scan *scan = &plan->scans[which];

    const int64_t first = task * plan->rows_per_scan_task;
    for (int64_t row = first; row < min64(first + plan->rows_per_scan_task, scan->row_count);
         row++) {
        const int64_t query = row % scan->queries, head = row / scan->queries % scan->heads;
        const int64_t sequence = row / scan->queries / scan->heads;
        plan->kernels->scan_mask(mask, row_address(&mask->entries, sequence, head, query),
                                 plan->scanned_keys,
                                 (uint8_t *)row_address(&mask->summary, sequence, head, query));
    }
}

/* Adds each row's parts in the order of their keys. With no parts, the rows come out blank. */
static void merge_rows(const struct sequence_plan *plan, const struct job *job, int64_t part_count,
                       struct row_total *total) {
    const struct kernel_set *kernels = plan->tiling.kernels;
    const int64_t width = job->call->args.value_width, group = job->call->group;
    for (int64_t row = job->rows.begin; row < job->rows.end; row++) {
        const int64_t first = job->kv_head * part_count * plan->rows + row;
        clear_total(total, width);
        for (int64_t part = 0; part < part_count; part++) {
            const float top = row_total_at(plan->partials, first + part * plan->rows, width)->top;
            if (top > total->top) total->top = top;
        }
        for (int64_t part = 0; part < part_count; part++)
            kernels->add_part(total, row_total_at(plan->partials, first + part * plan->rows, width),
                              width);
        const struct row_output output =
            output_of(job, job->kv_head * group + row % group, row / group);
        kernels->finish_row(total, &output);
    }
}

/* Whoever finishes a block's last part merges it, so merging needs no phase and nobody waits. */
static void run_job(const struct call *call, const struct sequence_plan *plan, int64_t index,
                    void *scratch) {
    const struct job_place place = lowtri_place_job(call, plan, index);
    const struct job job = lowtri_job_at(call, plan, place);
    plan->tiling.kernels->attend(&job, scratch);
    if (plan->part_count == 1) return;

    _Atomic int32_t *finished =
        &plan->finished_parts[place.kv_head * plan->block_count + place.block];
    if (atomic_fetch_add_explicit(finished, 1, memory_order_acq_rel) + 1 < plan->part_count) return;
    atomic_store_explicit(finished, 0, memory_order_relaxed); /* for the plan's next run */
    for (int64_t head = 0; head < job.head_count; head++) {
        const struct job share = job_of_head(&job, head);
        merge_rows(plan, &share, plan->part_count, scratch);
    }
}

static void blank_padded_rows(const struct call *call, const struct sequence_plan *plan,
                              int64_t kv_head, void *scratch) {
    const struct job job = {
        .call = call,
        .sequence = &plan->sequence,
        .kv_head = kv_head,
        .rows = {plan->rows, plan->sequence.queries * call->group},
    };
    merge_rows(plan, &job, 0, scratch);
}

/* The last sequence that starts at or before `task`, which steps over those with no tasks. */
static const struct sequence_plan *owner_of(const lowtri_plan *plan, int64_t task) {
    int64_t low = 0, high = plan->sequence_count;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        if (plan->sequences[middle].first_task <= task)
            low = middle;
        else
            high = middle;
    }
    return &plan->sequences[low];
}

void lowtri_run_task(lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker) {
    IN_OUR_FLOAT_MODE;
    if (phase == 0 && plan->scan_task_count) {
        scan_rows(plan, task);
        return;
    }
    const struct sequence_plan *owner = owner_of(plan, task);
    void *scratch = plan->scratch + (size_t)worker * plan->scratch_bytes;
    task -= owner->first_task;
    if (task < owner->job_count)
        run_job(&plan->call, owner, task, scratch);
    else
        blank_padded_rows(&plan->call, owner, task - owner->job_count, scratch);
}
