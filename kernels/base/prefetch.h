/* Prefetching at an even pace: a few rows with each register tile, so that memory is never idle and
 * the queue of misses never holds the arithmetic up. */
#ifndef LOWTRI_KERNELS_BASE_PREFETCH_H
#define LOWTRI_KERNELS_BASE_PREFETCH_H

#include <stdbool.h>

#include "kernels/base/cache_rows.h"
#include "kernels/contract/arena.h"

struct prefetcher {
    const char *const *next, *const *end;
    int64_t bytes;              /* to fetch from the start of each row */
    int64_t count, steps, owed; /* each step owes count / steps rows */
};

/* Spreads `count` rows over `steps` calls of prefetch_some. */
INLINE struct prefetcher spread_rows(const char *const *rows, int64_t count, int64_t row_bytes,
                                     int64_t steps) {
    if (count <= 0 || steps <= 0) return (struct prefetcher){0};
    /* A row may end in one more line, unless the next row's prefetch covers that. */
    const uintptr_t first = (uintptr_t)rows[0], bytes = (uintptr_t)row_bytes;
    const bool aligned = (first | bytes) % CACHE_LINE == 0;
    const bool adjacent = (uintptr_t)rows[count - 1] - first == (uintptr_t)(count - 1) * bytes;
    return (struct prefetcher){
        rows,  rows + count, row_bytes + (aligned || adjacent ? 0 : CACHE_LINE - 1),
        count, steps,        steps - 1};
}

INLINE void prefetch_some(struct prefetcher *ahead) {
    if (ahead->next == ahead->end) return;
    for (ahead->owed += ahead->count; ahead->owed >= ahead->steps && ahead->next != ahead->end;
         ahead->owed -= ahead->steps) {
        const char *row = *ahead->next++;
        if (row == zero_row) continue; /* until it is read, each prefetch walks the page tables */
        __builtin_prefetch(row);
        __builtin_prefetch(row + CACHE_LINE);
        for (int64_t byte = 2 * CACHE_LINE; byte < ahead->bytes; byte += CACHE_LINE)
            __builtin_prefetch(row + byte);
    }
}

#endif
