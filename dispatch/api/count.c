/* lowtri_count. */
#include "dispatch/api/context.h"
#include "dispatch/api/steered.h"
#include "dispatch/plan/sequence_plan.h"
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

lowtri_status lowtri_visit_tiles(lowtri_context *context, const lowtri_attention *call,
                                 const struct tiling *tiling, tile_visitor *visit, void *visitor,
                                 lowtri_counts *counts, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!context) return REFUSE(error, "context is NULL");
    struct call valid;
    struct operands operands;
    TRY(lowtri_validate(lowtri_context_kernels(context), call, TO_COUNT, &valid, &operands, error));
    const struct request request = {.chooser = lowtri_context_chooser(context),
                                    .steering.tiling = tiling,
                                    .call = &valid,
                                    .workers = 1};
    const lowtri_attention *args = &valid.args;
    struct tally tally = {.visit = visit, .visitor = visitor};
    int64_t pairs = 0, tiles = 0;
    for (int64_t index = 0; args->queries && args->keys && index < args->batch; index++) {
        const struct sequence_plan plan = lowtri_plan_sequence(&request, index);
        for (int64_t i = 0; i < plan.job_count; i++) {
            const struct job job = lowtri_job_at(&valid, &plan, lowtri_place_job(&valid, &plan, i));
            for (int64_t head = 0; head < job.head_count; head++)
                count_head(job_of_head(&job, head), &tally);
        }
        const int64_t rows = plan.sequence.queries * valid.query.group;
        pairs += args->kv_heads * rows * plan.sequence.keys;
        tiles += args->kv_heads * all_tiles(&plan, rows);
    }
    tally.counts.forbidden_pairs = pairs - tally.counts.allowed_pairs;
    tally.counts.skipped_tiles = tiles - tally.counts.computed_tiles;
    return lowtri_write_descriptor(counts, &tally.counts, sizeof tally.counts, "counts", error);
}

lowtri_status lowtri_count(lowtri_context *context, const lowtri_attention *call,
                           lowtri_counts *counts, lowtri_error *error) {
    return lowtri_visit_tiles(context, call, NULL, NULL, NULL, counts, error);
}
