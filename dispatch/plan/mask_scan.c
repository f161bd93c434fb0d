#include "dispatch/plan/mask_scan.h"

enum { ENTRIES_PER_TASK = 1 << 17 };

struct mask_scans lowtri_plan_scans(struct call *call, const struct kernel_set *kernels,
                                    int64_t queries, int64_t keys, struct arena *arena) {
    const int64_t words = divide_up(keys, MASK_WORD_KEYS);
    struct mask_scans scans = {
        .kernels = kernels, .keys = keys, .rows_per_task = divide_up(ENTRIES_PER_TASK, keys)};
    for (int i = 0; i < call->mask.dense_count; i++) {
        struct dense_mask *mask = &call->mask.dense[i];
        struct mask_scan *scan = &scans.masks[i];
        const lowtri_tensor *entries = &mask->entries;
        scan->heads = entries->head_stride ? call->args.heads : 1;
        scan->queries = entries->token_stride ? queries : 1;
        scan->row_count =
            (entries->batch_stride ? call->args.batch : 1) * scan->heads * scan->queries;
        scan->task_count = divide_up(scan->row_count, scans.rows_per_task);
        scans.task_count += scan->task_count;
        mask->summary = (lowtri_tensor){
            .data = arena_take(arena, (size_t)(scan->row_count * words)),
            .batch_stride = entries->batch_stride ? scan->heads * scan->queries * words : 0,
            .head_stride = entries->head_stride ? scan->queries * words : 0,
            .token_stride = entries->token_stride ? words : 0,
            .element_stride = 1,
        };
    }
    return scans;
}

void lowtri_scan_rows(const struct call *call, const struct mask_scans *scans, int64_t task,
                      struct trace *trace) {
    int which = 0;
    while (task >= scans->masks[which].task_count) task -= scans->masks[which++].task_count;
    const struct dense_mask *mask = &call->mask.dense[which];
    const struct mask_scan *scan = &scans->masks[which];

    const int64_t first = task * scans->rows_per_task;
    const int64_t end = min64(first + scans->rows_per_task, scan->row_count);
    for (int64_t row = first; row < end; row++) {
        const int64_t query = row % scan->queries, head = row / scan->queries % scan->heads;
        const int64_t sequence = row / scan->queries / scan->heads;
        scans->kernels->scan_mask(mask, row_address(&mask->entries, sequence, head, query),
                                  scans->keys,
                                  (uint8_t *)row_address(&mask->summary, sequence, head, query));
    }
    TRACE(trace, scanned_rows, end - first);
}
