/* lowtri_weights. */
#include <inttypes.h>

#include "dispatch/api/context.h"
#include "dispatch/api/workspace.h"
#include "dispatch/plan/index_bits.h"
#include "dispatch/validate/validate.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/reach.h"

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
    if (!context) return REFUSE(error, "context is NULL");
    const struct kernel_set *kernels = lowtri_context_kernels(context);
    TRY(lowtri_validate(kernels, LOWTRI_PRECISION_F32, call, TO_WEIGH, &valid, &operands, error));
    const int64_t keys = valid.args.keys;
    if (row_count && !rows) return REFUSE(error, "rows is NULL");
    if (row_count && keys && !weights) return REFUSE(error, "weights is NULL");
    TRY(lowtri_add_array(&operands, "rows", rows, row_count, sizeof *rows / sizeof(float), READ,
                         error));
    TRY(lowtri_add_array(&operands, "weights", weights, row_count, keys, WRITTEN, error));
    TRY(lowtri_check_overlaps(&operands, error));
    TRY(check_rows(&valid.args, rows, row_count, error));
    if (!row_count || !keys) return LOWTRI_OK;

    const struct algorithm *decode = kernels->algorithms[ALGORITHM_DECODE];
    struct job job =
        job_in(&valid, NULL, (struct method){.algorithm = decode, .key_tile = decode->key_tile});
    job.rows.end = 1;
    struct arena arena = {0};
    lowtri_plan_index_bits(&valid, &arena);
    const size_t bytes = arena.used + decode->scratch_bytes(&job) + CACHE_LINE - 1;
    void *memory = lowtri_borrow_workspace(lowtri_context_workspaces(context), bytes);
    if (!memory) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for %zu bytes", bytes);

    arena = (struct arena){align_to_line(memory), 0};
    const int64_t index_tasks = lowtri_plan_index_bits(&valid, &arena);
    for (int64_t task = 0; task < index_tasks; task++) lowtri_set_index_bits(&valid, task);
    memset(weights, 0, (size_t)(row_count * keys) * sizeof *weights);
    for (int64_t i = 0; i < row_count; i++) {
        const struct sequence sequence = lowtri_sequence_at(&valid.args, rows[i].sequence);
        if (rows[i].query >= sequence.live_queries) continue;
        const int64_t row = rows[i].query * valid.query.group + rows[i].head % valid.query.group;
        job.sequence = &sequence;
        job.kv_head = rows[i].head / valid.query.group;
        job.rows = (struct range){row, row + 1};
        job.keys = keys_within_reach(&valid.mask.rules, &sequence,
                                     (struct range){rows[i].query, rows[i].query + 1});
        kernels->weigh_row(&job, arena.memory + arena.used, weights + i * keys);
    }
    lowtri_return_workspace(lowtri_context_workspaces(context), memory);
    return LOWTRI_OK;
}
