#include "kernels/base/cache_rows.h"

const alignas(CACHE_LINE) char zero_row[LOWTRI_MAX_WIDTH * sizeof(float)] = {0};

void locate_rows(const struct job *job, const lowtri_tensor *tensor, struct range columns,
                 const char **rows) {
    const struct sequence *sequence = job->sequence;
    const struct range live = tensor->data ? intersection(columns, job->keys) : (struct range){0};
    for (int64_t column = columns.begin; column < min64(live.begin, columns.end); column++)
        rows[column - columns.begin] = zero_row;
    for (int64_t column = max64(live.end, columns.begin); column < columns.end; column++)
        rows[column - columns.begin] = zero_row;
    if (is_empty(live)) return;

    /* An unpaged sequence is one endless page. */
    const int64_t page_size = sequence->page_table ? job->cache->page_size : INT64_MAX;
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
