/* lowtri_count. */
#include "dispatch/api/context.h"
#include "dispatch/api/steered.h"
#include "dispatch/api/workspace.h"
#include "dispatch/plan/plan.h"
#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/validate.h"
#include "kernels/contract/float_mode.h"

struct tally {
    lowtri_counts counts;
    tile_visitor *visit;
    void *visitor;
};

static void count_tile(void *visitor, const struct computed_tile *tile) {
    struct tally *tally = visitor;
    tally->counts.allowed_pairs += tile->allowed_pairs;
    tally->counts.computed_pairs += tile->computed_pairs;
    tally->counts.computed_tiles++;
    if (tally->visit) tally->visit(tally->visitor, tile);
}

static void count_allowed(void *pairs, const struct computed_tile *tile) {
    *(int64_t *)pairs += tile->allowed_pairs;
}

/* A weightless key is allowed, yet in no computed tile. */
static void count_head(struct job head, struct tally *tally) {
    const int64_t allowed_before = tally->counts.allowed_pairs;
    head.method.kernels->visit_tiles(&head, count_tile, tally);
    if (!head.method.skips_weightless) return;
    head.method.skips_weightless = false;
    tally->counts.allowed_pairs = allowed_before;
    head.method.kernels->visit_tiles(&head, count_allowed, &tally->counts.allowed_pairs);
}

/* Computed or not, for one KV head. Padded rows count as prefill would cut them. */
static int64_t all_tiles(const struct sequence_plan *plan, int64_t rows) {
    const struct algorithm *own = plan->method.algorithm;
    const struct algorithm *prefill = plan->tiling.kernels->algorithms[ALGORITHM_PREFILL];
    const int64_t own_rows = own == prefill ? rows : plan->rows;
    const int64_t sets =
        divide_up(own_rows, own->set_rows) + divide_up(rows - own_rows, prefill->set_rows);
    return sets * divide_up(plan->sequence.keys - plan->method.tile_origin, plan->method.key_tile);
}

static void count_jobs(const struct call *call, const struct sequence_plan *plan,
                       struct tally *tally) {
    const int64_t computed_before = tally->counts.computed_pairs;
    for (int64_t i = 0; i < plan->job_count; i++) {
        const struct job job = lowtri_job_at(call, plan, lowtri_place_job(call, plan, i));
        for (int64_t head = 0; head < job.head_count; head++)
            count_head(job_of_head(&job, head), tally);
    }
    if (plan->sequence.is_pool)
        tally->counts.shared_pairs += tally->counts.computed_pairs - computed_before;
}

/* It builds the plan that lowtri_attend would, and runs the phases that read masks. */
static lowtri_status count_computed(lowtri_context *context, const struct request *request,
                                    struct tally *tally, lowtri_error *error) {
    const struct plan_needs needs = lowtri_measure_plan(request);
    const size_t bytes = lowtri_plan_bytes(&needs, request->workers);
    void *memory = lowtri_borrow_workspace(lowtri_context_workspaces(context), bytes);
    if (!memory) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for %zu bytes", bytes);
    const lowtri_plan *plan = lowtri_build_plan(request, memory);
    for (int64_t phase = 0; phase < plan->mask_phases; phase++) {
        for (int64_t task = 0; task < plan->phases[phase].task_count; task++)
            lowtri_run_task(plan, phase, task, 0);
    }
    for (int64_t i = 0; i < plan->sequence_count; i++)
        count_jobs(&plan->call, &plan->sequences[i], tally);
    lowtri_return_workspace(lowtri_context_workspaces(context), memory);
    return LOWTRI_OK;
}

/* What is left of every sequence's own square. A pool's tiles stand for those of its members. */
static void count_the_rest(const struct request *request, lowtri_counts *counts) {
    const struct call *call = request->call;
    int64_t pairs = 0, tiles = 0;
    for (int64_t index = 0; index < call->args.batch; index++) {
        const struct sequence sequence = lowtri_sequence_at(&call->args, index);
        const struct sequence_plan plan =
            lowtri_plan_sequence(request, &sequence, call->args.batch);
        const int64_t rows = sequence.queries * call->query.group;
        pairs += call->args.kv_heads * rows * sequence.keys;
        tiles += call->args.kv_heads * all_tiles(&plan, rows);
    }
    counts->forbidden_pairs = pairs - counts->allowed_pairs;
    counts->skipped_tiles = max64(tiles - counts->computed_tiles, 0);
}

lowtri_status lowtri_visit_tiles(lowtri_context *context, const lowtri_attention *call,
                                 const struct tiling *tiling, tile_visitor *visit, void *visitor,
                                 lowtri_counts *counts, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!context) return REFUSE(error, "context is NULL");
    struct call valid;
    struct operands operands;
    TRY(lowtri_validate(lowtri_context_kernels(context), lowtri_context_precision(context), call,
                        TO_COUNT, &valid, &operands, error));
    const struct request request = {.chooser = lowtri_context_chooser(context),
                                    .steering.tiling = tiling,
                                    .call = &valid,
                                    .workers = 1,
                                    .only_counts = true};
    struct tally tally = {.visit = visit, .visitor = visitor};
    if (valid.args.queries && valid.args.keys) {
        TRY(count_computed(context, &request, &tally, error));
        count_the_rest(&request, &tally.counts);
    }
    return lowtri_write_descriptor(counts, &tally.counts, sizeof tally.counts, "counts", error);
}

lowtri_status lowtri_count(lowtri_context *context, const lowtri_attention *call,
                           lowtri_counts *counts, lowtri_error *error) {
    return lowtri_visit_tiles(context, call, NULL, NULL, NULL, counts, error);
}
