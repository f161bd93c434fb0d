/* Prefetching at an even pace: a few rows with each register tile, so that memory is never idle and
 * the queue of misses never holds the arithmetic up. */
#ifndef LOWTRI_KERNELS_BASE_PREFETCH_H
#define LOWTRI_KERNELS_BASE_PREFETCH_H

#include <stdbool.h>

#include "kernels/base/cache_rows.h"
#include "kernels/contract/arena.h"

enum { RUN_STEP_LINES = 4 };

struct prefetcher {
    const char *const *next, *const *end;
    int64_t bytes;              /* to fetch from the start of each row */
    int64_t count, steps, owed; /* each step owes count / steps rows */
    /* Rows that lie end to end are one run. Then `bytes` are left, and a step owes `count` bytes.
     */
    const char *run;
    bool stops_at_l2; /* for a run that would crowd L1, whatever level a kernel asks for */
};

INLINE struct prefetcher spread_run(const char *run, int64_t bytes, int64_t steps) {
    return (struct prefetcher){.run = run, .bytes = bytes, .count = divide_up(bytes, steps)};
}

INLINE struct prefetcher spread_long_run(const void *run, int64_t bytes, int64_t steps) {
    struct prefetcher ahead = spread_run(run, bytes, steps);
    ahead.stops_at_l2 = true;
    return ahead;
}

/* Spreads `count` rows over `steps` calls of prefetch_some. */
INLINE struct prefetcher spread_rows(const char *const *rows, int64_t count, int64_t row_bytes,
                                     int64_t steps) {
    if (count <= 0 || steps <= 0) return (struct prefetcher){0};
    const uintptr_t first = (uintptr_t)rows[0], bytes = (uintptr_t)row_bytes;
    if (rows[0] != zero_row && (uintptr_t)rows[count - 1] - first == (uintptr_t)(count - 1) * bytes)
        return spread_run(rows[0], count * row_bytes, steps);
    const bool may_end_in_another_line = (first | bytes) % CACHE_LINE != 0;
    return (struct prefetcher){
        rows,  rows + count, row_bytes + (may_end_in_another_line ? CACHE_LINE - 1 : 0),
        count, steps,        steps - 1,
        NULL,  false};
}

/* A kernel that waits on memory fetches into L2, which keeps more misses in flight than L1 can. */
enum cache_level { INTO_L1, INTO_L2 };

INLINE void prefetch_line(const char *line, enum cache_level level) {
    if (level == INTO_L2)
        __builtin_prefetch(line, 0, 2);
    else
        __builtin_prefetch(line);
}

INLINE void prefetch_run(struct prefetcher *ahead, enum cache_level level) {
    const int64_t stride = RUN_STEP_LINES * CACHE_LINE, due = min64(ahead->count, ahead->bytes);
    ahead->bytes -= due;
    for (ahead->owed += due; ahead->owed > 0; ahead->owed -= stride, ahead->run += stride) {
        UNROLLED for (int i = 0; i < RUN_STEP_LINES; i++)
            prefetch_line(ahead->run + i * CACHE_LINE, level);
    }
}

INLINE void prefetch_some(struct prefetcher *ahead, enum cache_level level) {
    if (ahead->run) {
        if (level == INTO_L2 || ahead->stops_at_l2)
            prefetch_run(ahead, INTO_L2);
        else
            prefetch_run(ahead, INTO_L1);
        return;
    }
    if (ahead->next == ahead->end) return;
    for (ahead->owed += ahead->count; ahead->owed >= ahead->steps && ahead->next != ahead->end;
         ahead->owed -= ahead->steps) {
        const char *row = *ahead->next++;
        if (row == zero_row) continue; /* until it is read, each prefetch walks the page tables */
        prefetch_line(row, level);
        prefetch_line(row + CACHE_LINE, level);
        for (int64_t byte = 2 * CACHE_LINE; byte < ahead->bytes; byte += CACHE_LINE)
            prefetch_line(row + byte, level);
    }
}

#endif
