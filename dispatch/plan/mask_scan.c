#include "dispatch/plan/mask_scan.h"

#include "kernels/contract/reach.h"

enum {
    ENTRIES_PER_TASK = 1 << 17,
    QUERIES_PER_RUN = 16, /* neighbours reach nearly the same keys, so those are found once */
};

/* Of a row: a byte for each word, after the one for them all. */
static int64_t summary_bytes(const struct mask_scan *scan) {
    return divide_up(scan->keys, MASK_WORD_KEYS) - WHOLE_ROW;
}

static size_t verdict_bytes(const struct call *call) {
    return (size_t)(call->args.batch * call->args.kv_heads);
}

struct mask_scans lowtri_plan_scans(struct call *call, const struct kernel_set *kernels,
                                    int64_t queries, int64_t keys, struct arena *arena) {
    struct mask_scans scans = {.kernels = kernels};
    for (int i = 0; i < call->mask.dense_count; i++) {
        struct dense_mask *mask = &call->mask.dense[i];
        struct mask_scan *scan = &scans.masks[i];
        const lowtri_tensor *entries = &mask->entries;
        scan->heads = entries->head_stride ? call->args.heads : 1;
        scan->queries = entries->token_stride ? queries : 1;
        scan->keys = entries->element_stride ? keys : 1;
        const int64_t all_heads = (entries->batch_stride ? call->args.batch : 1) * scan->heads;
        const int64_t run_rows = clamp64(scan->queries, 1, QUERIES_PER_RUN);
        scan->run_count = all_heads * divide_up(scan->queries, QUERIES_PER_RUN);
        scan->runs_per_task =
            divide_up(ENTRIES_PER_TASK, run_rows * max64(scan->keys, MASK_WORD_KEYS));
        scan->task_count = divide_up(scan->run_count, scan->runs_per_task);
        scans.task_count += scan->task_count;

        const int64_t bytes = summary_bytes(scan);
        char *summary = arena_take(arena, (size_t)(all_heads * scan->queries * bytes));
        if (entries->type != LOWTRI_BOOL) mask->verdicts = arena_take(arena, verdict_bytes(call));
        mask->summary = (lowtri_tensor){
            .data = summary ? summary - WHOLE_ROW : NULL,
            .batch_stride = entries->batch_stride ? scan->heads * scan->queries * bytes : 0,
            .head_stride = entries->head_stride ? scan->queries * bytes : 0,
            .token_stride = entries->token_stride ? bytes : 0,
            .element_stride = entries->element_stride ? 1 : 0,
        };
    }
    return scans;
}

/* The columns of some rows of a mask that matter, to any sequence and query that shares them. */
static struct reach columns_in_reach(const struct call *call, const lowtri_tensor *entries,
                                     int64_t batch, struct range queries) {
    if (!entries->element_stride) return (struct reach){.near = {0, 1}};
    if (!entries->token_stride) queries = (struct range){0, call->args.queries};
    struct reach columns = {0};
    for (int64_t i = batch; i < (entries->batch_stride ? batch + 1 : call->args.batch); i++) {
        const struct sequence sequence = lowtri_sequence_at(&call->args, i);
        const struct range live = intersection(queries, (struct range){0, sequence.live_queries});
        columns = reach_hull(columns, columns_within_reach(&call->mask.rules, &sequence, live));
    }
    return columns;
}

void lowtri_scan_rows(const struct call *call, const struct mask_scans *scans, int64_t task,
                      struct trace *trace) {
    int which = 0;
    while (task >= scans->masks[which].task_count) task -= scans->masks[which++].task_count;
    const struct dense_mask *mask = &call->mask.dense[which];
    const struct mask_scan *scan = &scans->masks[which];
    if (task == 0 && mask->verdicts)
        memset(mask->verdicts, 0, verdict_bytes(call)); /* a plan may run again */

    /* Heads change fastest, since a permuted bias keeps them side by side. */
    const int64_t runs_per_head = divide_up(scan->queries, QUERIES_PER_RUN);
    const int64_t end = min64((task + 1) * scan->runs_per_task, scan->run_count);
    for (int64_t run = task * scan->runs_per_task; run < end; run++) {
        const int64_t head = run % scan->heads, batch = run / scan->heads / runs_per_head;
        const int64_t first = run / scan->heads % runs_per_head * QUERIES_PER_RUN;
        const struct range queries = {first, min64(first + QUERIES_PER_RUN, scan->queries)};
        const struct reach columns = columns_in_reach(call, &mask->entries, batch, queries);
        for (int64_t query = queries.begin; query < queries.end; query++) {
            const char *entries = row_address(&mask->entries, batch, head, query);
            uint8_t *summary = (uint8_t *)row_address(&mask->summary, batch, head, query);
            memset(summary + WHOLE_ROW, 0, (size_t)summary_bytes(scan));
            scans->kernels->scan_mask(mask, entries, columns.near, scan->keys, summary);
            scans->kernels->scan_mask(mask, entries, columns.global, scan->keys, summary);
        }
        TRACE(trace, scanned_entries,
              length(queries) *
                  (max64(length(columns.near), 0) + max64(length(columns.global), 0)));
    }
}
