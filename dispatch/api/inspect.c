#include "dispatch/api/inspect.h"

#include <inttypes.h>

#include "dispatch/api/context.h"
#include "dispatch/plan/sequence_plan.h"
#include "dispatch/validate/sequence.h"
#include "dispatch/validate/validate.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/reach.h"

/* ---- Weights ---- */

static lowtri_status check_rows(const lowtri_attention *args, const lowtri_row *rows, int64_t count,
                                lowtri_error *error) {
    for (int64_t i = 0; i < count; i++) {
        const lowtri_row row = rows[i];
        if (row.sequence < 0 || row.sequence >= args->batch || row.head < 0 ||
            row.head >= args->heads || row.query < 0 ||
            row.query >= lowtri_sequence_at(args, row.sequence).queries)
            return REFUSE(error,
                          "rows[%" PRId64 "] is sequence %" PRId64 ", head %" PRId64
                          ", query %" PRId64 ", which the call does not have",
                          i, row.sequence, row.head, row.query);
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_weights(lowtri_context *context, const lowtri_attention *call,
                             const lowtri_row *rows, int64_t row_count, float *weights,
                             lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    struct call valid;
    struct operands operands;
    TRY(lowtri_check_count("row_count", row_count, 0, INT32_MAX, error));
    TRY(lowtri_validate(context, call, TO_WEIGH, &valid, &operands, error));
    const int64_t keys = valid.args.keys;
    if (row_count && !rows) return REFUSE(error, "rows is NULL");
    if (row_count && keys && !weights) return REFUSE(error, "weights is NULL");
    TRY(lowtri_add_array(&operands, "rows", rows, row_count, sizeof *rows / sizeof(float), READ,
                         error));
    TRY(lowtri_add_array(&operands, "weights", weights, row_count, keys, WRITTEN, error));
    TRY(lowtri_check_overlaps(&operands, error));
    TRY(check_rows(&valid.args, rows, row_count, error));
    if (!row_count || !keys) return LOWTRI_OK;
    valid.args.v = valid.args.k; /* V may be NULL, yet decode lists its rows beside K's */

    const struct kernel_set *kernels = lowtri_context_kernels(context);
    struct job job = {.call = &valid,
                      .method = {.decodes = true, .key_tile = DECODE_TILE_KEYS},
                      .head_count = 1,
                      .rows = {0, 1}};
    const size_t bytes = kernels->scratch_bytes(&job) + CACHE_LINE - 1;
    void *memory = lowtri_borrow_workspace(context, bytes);
    if (!memory) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for %zu bytes", bytes);

    memset(weights, 0, (size_t)(row_count * keys) * sizeof *weights);
    for (int64_t i = 0; i < row_count; i++) {
        const struct sequence sequence = lowtri_sequence_at(&valid.args, rows[i].sequence);
        if (rows[i].query >= sequence.live_queries) continue;
        const int64_t row = rows[i].query * valid.group + rows[i].head % valid.group;
        job.sequence = &sequence;
        job.kv_head = rows[i].head / valid.group;
        job.rows = (struct range){row, row + 1};
        job.keys = keys_within_reach(&valid.args, &sequence,
                                     (struct range){rows[i].query, rows[i].query + 1});
        kernels->weigh_row(&job, align_to_line(memory), weights + i * keys);
    }
    lowtri_return_workspace(context, memory);
    return LOWTRI_OK;
}

/* ---- Counts ---- */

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

lowtri_status lowtri_visit_tiles(lowtri_context *context, const lowtri_attention *call,
                                 tile_visitor *visit, void *visitor, lowtri_counts *counts,
                                 lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    struct call valid;
    struct operands operands;
    TRY(lowtri_validate(context, call, TO_COUNT, &valid, &operands, error));
    const lowtri_attention *args = &valid.args;
    struct tally tally = {.visit = visit, .visitor = visitor};
    int64_t pairs = 0, tiles = 0;
    for (int64_t index = 0; args->queries && args->keys && index < args->batch; index++) {
        const struct sequence_plan plan = lowtri_plan_sequence(context, &valid, index, 1);
        const struct kernel_set *kernels = plan.tiling.kernels;
        for (int64_t i = 0; i < plan.job_count; i++) {
            const struct job job = lowtri_job_at(&valid, &plan, lowtri_place_job(&valid, &plan, i));
            for (int64_t head = 0; head < job.head_count; head++) {
                const struct job share = job_of_head(&job, head);
                kernels->visit_tiles(&share, count_tile, &tally);
            }
        }
        const int64_t rows = plan.sequence.queries * valid.group;
        pairs += args->kv_heads * rows * plan.sequence.keys;
        const int64_t sets = plan.method.decodes && plan.rows
                                 ? 1 + divide_up(rows - plan.rows, kernels->panel_rows)
                                 : divide_up(rows, kernels->panel_rows);
        tiles += args->kv_heads * sets * divide_up(plan.sequence.keys, plan.method.key_tile);
    }
    tally.counts.forbidden_pairs = pairs - tally.counts.allowed_pairs;
    tally.counts.skipped_tiles = tiles - tally.counts.computed_tiles;
    return lowtri_write_descriptor(counts, &tally.counts, sizeof tally.counts, "counts", error);
}

lowtri_status lowtri_count(lowtri_context *context, const lowtri_attention *call,
                           lowtri_counts *counts, lowtri_error *error) {
    return lowtri_visit_tiles(context, call, NULL, NULL, counts, error);
}
