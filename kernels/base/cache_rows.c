#include "kernels/base/cache_rows.h"

#include "sizes.h"

const alignas(CACHE_LINE) char zero_row[LOWTRI_MAX_WIDTH * sizeof(float)] = {0};

INLINE void list_run(const char **rows, const char *first, intptr_t stride, int64_t count) {
    typedef intptr_t addresses __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
    enum { AT_ONCE = sizeof(addresses) / sizeof(intptr_t) };
    addresses next;
    UNROLLED for (int i = 0; i < AT_ONCE; i++) next[i] = i;
    next = next * stride + (intptr_t)first;
    int64_t done = 0;
    for (; done + AT_ONCE <= count; done += AT_ONCE, next += AT_ONCE * stride)
        *(addresses *)(rows + done) = next;
    for (; done < count; done++) {
        KEEP_IN_LOOP(done); /* too few for vectors */
        rows[done] = first + done * stride;
    }
}

INLINE void list_numbered(const char **rows, const char *first, int64_t stride,
                          const int32_t *numbers, int64_t count) {
    for (int64_t i = 0; i < count; i++) rows[i] = first + numbers[i] * stride;
}

static void locate_listed_rows(const struct job *job, const lowtri_tensor *tensor,
                               struct range keys, const char **rows) {
    const struct sequence *sequence = job->sequence;
    const int32_t *columns = sequence->key_list + keys.begin;
    if (sequence->page_table) {
        const int32_t size = (int32_t)job->cache->page_size;
        for (int64_t i = 0; i < length(keys); i++)
            rows[i] = row_address(tensor, sequence->page_table[columns[i] / size], job->kv_head,
                                  columns[i] % size);
        return;
    }
    const char *first = row_address(tensor, sequence->index, job->kv_head, sequence->first_key);
    list_numbered(rows, first, tensor->token_stride, columns, length(keys));
}

void locate_rows(const struct job *job, const lowtri_tensor *tensor, struct range columns,
                 const char **rows) {
    const struct sequence *sequence = job->sequence;
    if (!sequence->page_table && !sequence->key_list && tensor->data &&
        contains(job->keys, columns)) {
        list_run(
            rows,
            row_address(tensor, sequence->index, job->kv_head, sequence->first_key + columns.begin),
            tensor->token_stride, length(columns));
        return;
    }
    const struct range live = tensor->data ? intersection(columns, job->keys) : (struct range){0};
    for (int64_t column = columns.begin; column < min64(live.begin, columns.end); column++)
        rows[column - columns.begin] = zero_row;
    for (int64_t column = max64(live.end, columns.begin); column < columns.end; column++)
        rows[column - columns.begin] = zero_row;
    if (is_empty(live)) return;
    if (sequence->key_list) {
        locate_listed_rows(job, tensor, live, rows + (live.begin - columns.begin));
        return;
    }

    if (job->cache->page_size == 1) { /* as ggml's lists of rows are */
        list_numbered(rows + (live.begin - columns.begin), row_address(tensor, 0, job->kv_head, 0),
                      tensor->batch_stride, sequence->page_table + live.begin, length(live));
        return;
    }

    /* An unpaged sequence is one endless page. */
    const int64_t page_size = sequence->page_table ? job->cache->page_size : INT64_MAX;
    int64_t page = sequence->page_table ? live.begin / page_size : 0;
    int64_t token = sequence->first_key + live.begin - page * page_size;
    const int64_t stride = tensor->token_stride;
    for (int64_t column = live.begin; column < live.end; page++, token = 0) {
        const int64_t batch = sequence->page_table ? sequence->page_table[page] : sequence->index;
        const char *first = row_address(tensor, batch, job->kv_head, token);
        const int64_t count = min64(live.end - column, page_size - token);
        list_run(rows + (column - columns.begin), first, stride, count);
        column += count;
    }
}
