#include "dispatch/validate/lengths.h"

#include <inttypes.h>

static lowtri_status check_at(const char *name, const int32_t *values, int64_t index,
                              int64_t sequence, int64_t least, int64_t most, lowtri_error *error) {
    if (!values || (values[index] >= least && values[index] <= most)) return LOWTRI_OK;
    return REFUSE(error,
                  "%s[%" PRId64 "] is %d; for sequence %" PRId64 " it must be from %" PRId64
                  " to %" PRId64,
                  name, index, values[index], sequence, least, most);
}

lowtri_status lowtri_check_entry(const char *name, const int32_t *values, int64_t sequence,
                                 int64_t least, int64_t most, lowtri_error *error) {
    return check_at(name, values, sequence, sequence, least, most, error);
}

lowtri_status lowtri_check_cumulative(const char *name, const int32_t *starts, int64_t batch,
                                      int64_t total, lowtri_error *error) {
    TRY(check_at(name, starts, 0, 0, 0, 0, error));
    if (starts && batch == 0 && total > 0)
        return REFUSE(error, "%s has no sequence, but there are %" PRId64 " tokens", name, total);
    for (int64_t i = 0; starts && i < batch; i++)
        TRY(check_at(name, starts, i + 1, i, i == batch - 1 ? total : starts[i], total, error));
    return LOWTRI_OK;
}

lowtri_status lowtri_add_pages(struct operands *operands, lowtri_pages *pages,
                               struct extents *cache, lowtri_error *error) {
    if (!pages->table) {
        if (pages->stride || pages->page_size || pages->page_count)
            return REFUSE(error, "pages has sizes, but pages.table is NULL");
        return LOWTRI_OK;
    }
    TRY(lowtri_check_count("pages.page_size", pages->page_size, 1, LOWTRI_MAX_TOKENS, error));
    TRY(lowtri_check_count("pages.page_count", pages->page_count, 0, INT32_MAX, error));
    const int64_t needed = divide_up(cache->tokens, pages->page_size);
    if (!pages->stride) pages->stride = needed;
    TRY(lowtri_check_count("pages.stride", pages->stride, needed, INT32_MAX, error));
    TRY(lowtri_add_array(operands, "pages.table", pages->table, cache->batch, pages->stride, READ,
                         error));
    cache->batch = pages->page_count;
    cache->tokens = pages->page_size;
    return LOWTRI_OK;
}

/* The first loop has no exit, so that it runs in vectors. */
int64_t lowtri_first_outside(const int32_t *values, int64_t count, struct range allowed) {
    const uint32_t least = (uint32_t)allowed.begin, span = (uint32_t)length(allowed);
    uint32_t strays = 0;
    for (int64_t i = 0; i < count; i++) strays |= (uint32_t)values[i] - least >= span;
    if (!strays) return count;
    int64_t first = 0;
    while ((uint32_t)values[first] - least < span) first++;
    return first;
}

lowtri_status lowtri_check_page_numbers(const lowtri_pages *pages, int64_t sequence,
                                        struct range columns, lowtri_error *error) {
    if (!pages->table || is_empty(columns)) return LOWTRI_OK;
    const int32_t *numbers = pages->table + sequence * pages->stride;
    const int64_t begin = columns.begin / pages->page_size;
    const int64_t end = divide_up(columns.end, pages->page_size);
    const int64_t page = begin + lowtri_first_outside(numbers + begin, end - begin,
                                                      (struct range){0, pages->page_count});
    if (page == end) return LOWTRI_OK;
    return REFUSE(error,
                  "pages.table gives page %d to sequence %" PRId64 " at entry %" PRId64
                  ", but there are %" PRId64 " pages",
                  numbers[page], sequence, page, pages->page_count);
}
