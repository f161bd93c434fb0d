/* Where each key's row of K or V lies, whatever the cache's layout. */
#ifndef LOWTRI_KERNELS_KV_ROWS_H
#define LOWTRI_KERNELS_KV_ROWS_H

#include "kernels/contract/job.h"

/* Stands in for a row that must not be read. Zero bytes are zeros in every type. */
static const alignas(CACHE_LINE) char zero_row[LOWTRI_MAX_WIDTH * sizeof(float)];

/* Lists the rows of `columns`, with zero_row for those outside the job's keys. */
NOINLINE void locate_rows(const struct job *job, const lowtri_tensor *tensor, struct range columns,
                          const char **rows) {
    const struct sequence *sequence = job->sequence;
    const struct range live = intersection(columns, job->keys);
    for (int64_t column = columns.begin; column < min64(live.begin, columns.end); column++)
        rows[column - columns.begin] = zero_row;
    for (int64_t column = max64(live.end, columns.begin); column < columns.end; column++)
        rows[column - columns.begin] = zero_row;
    if (is_empty(live)) return;

    /* An unpaged sequence is one endless page. */
    const int64_t page_size = sequence->page_table ? job->call->args.pages.page_size : INT64_MAX;
    int64_t page = sequence->page_table ? live.begin / page_size : 0;
    int64_t token = sequence->first_key + live.begin - page * page_size;
    const int64_t stride = tensor->token_stride;
    for (int64_t column = live.begin; column < live.end; page++, token = 0) {
        const int64_t batch = sequence->page_table ? sequence->page_table[page] : sequence->index;
        const char *first = row_address(tensor, batch, job->kv_head, token);
        const int64_t count = min64(live.end - column, page_size - token);
        const char **listed = rows + (column - columns.begin);
        for (int64_t i = 0, offset = 0; i < count; i++, offset += stride)
            listed[i] = first + offset;
        column += count;
    }
}

#endif
