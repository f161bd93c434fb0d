#include "dispatch/plan/sharing.h"

#include "kernels/contract/reach.h"

enum {
    LEAST_SHARED_KEYS = 256, /* with fewer, a second stream and a merge cost what is saved */
    PAGES_AT_ONCE = 64,
};

/* A pool's queries bring only their position and their rows of the dense masks with them. */
bool lowtri_may_share_keys(const struct call *call) {
    const lowtri_attention *args = &call->args;
    return args->batch > 1 && (args->pages.table || call->has_one_cache) &&
           args->keys >= LEAST_SHARED_KEYS && !args->reproducible && args->dropout == 0 &&
           !args->key_positions && !args->key_segments && !args->block_mask.data &&
           !args->key_indices.data;
}

/* Within it, a page table has been checked. */
static struct span span_to_share(const struct call *call, int64_t index) {
    const struct sequence sequence = lowtri_sequence_at(&call->args, index);
    const struct range queries = {0, sequence.live_queries};
    const struct range keys = keys_within_reach(&call->mask.rules, &sequence, queries);
    if (length(keys) < LEAST_SHARED_KEYS ||
        sequence.live_queries * call->query.group > MOST_SHARING_ROWS)
        return (struct span){0};
    return (struct span){(int32_t)keys.begin, (int32_t)keys.end};
}

static struct range span_at(const struct sharer_search *search, int64_t index) {
    const struct span span = search->spans[index - search->window.begin];
    return (struct range){span.begin, span.end};
}

static bool are_equal_rows(const void *array, int64_t a, int64_t b, int64_t row_bytes) {
    const char *rows = array;
    return !rows || memcmp(rows + a * row_bytes, rows + b * row_bytes, (size_t)row_bytes) == 0;
}

/* Whether their keys have the same positions and scales. */
static bool read_keys_alike(const lowtri_attention *args, int64_t a, int64_t b) {
    const int64_t scales = args->kv_heads * (int64_t)sizeof(float);
    return are_equal_rows(args->key_starts, a, b, sizeof(int32_t)) &&
           are_equal_rows(args->prefix_lens, a, b, sizeof(int32_t)) &&
           are_equal_rows(args->k_descale, a, b, scales) &&
           are_equal_rows(args->v_descale, a, b, scales);
}

/* The columns around page `anchor`, and `within` some, over which two tables are the same. */
static struct range equal_run(const int32_t *a, const int32_t *b, int64_t size, int64_t anchor,
                              struct range within) {
    const struct range pages = {within.begin / size, divide_up(within.end, size)};
    const size_t bytes = PAGES_AT_ONCE * sizeof *a;
    int64_t begin = anchor, end = anchor;
    while (begin - PAGES_AT_ONCE >= pages.begin &&
           memcmp(a + begin - PAGES_AT_ONCE, b + begin - PAGES_AT_ONCE, bytes) == 0)
        begin -= PAGES_AT_ONCE;
    while (begin > pages.begin && a[begin - 1] == b[begin - 1]) begin--;
    while (end + PAGES_AT_ONCE <= pages.end && memcmp(a + end, b + end, bytes) == 0)
        end += PAGES_AT_ONCE;
    while (end < pages.end && a[end] == b[end]) end++;
    return intersection(within, (struct range){begin * size, end * size});
}

/* Adds each later sequence that has the first one's key at `column`, if fewer keys are then read.
 */
static void gather_at(const struct sharer_search *search, int64_t column, struct sharers *sharers) {
    const lowtri_attention *args = &search->call->args;
    const lowtri_pages *pages = &args->pages;
    const int64_t first = sharers->members[0], page = pages->table ? column / pages->page_size : 0;
    const int32_t *own = pages->table ? pages->table + first * pages->stride : NULL;
    for (int64_t other = first + 1; other < search->window.end; other++) {
        const struct range span = span_at(search, other);
        const int32_t *theirs = own ? pages->table + other * pages->stride : NULL;
        if (column < span.begin || column >= span.end || (own && own[page] != theirs[page]) ||
            search->is_given[other - search->window.begin] || !read_keys_alike(args, first, other))
            continue;
        struct range keys = intersection(sharers->keys, span);
        if (own) keys = equal_run(own, theirs, pages->page_size, page, keys);
        if (length(keys) < LEAST_SHARED_KEYS ||
            sharers->count * length(keys) <= (sharers->count - 1) * length(sharers->keys))
            continue;
        sharers->keys = keys;
        sharers->members[sharers->count++] = (int32_t)other;
    }
}

static void open_window(struct sharer_search *search) {
    const int64_t end = min64(search->next + SHARING_WINDOW, search->call->args.batch);
    search->window = (struct range){search->next, end};
    for (int64_t i = 0; i < length(search->window); i++) {
        search->spans[i] = span_to_share(search->call, search->next + i);
        search->is_given[i] = false;
    }
}

bool lowtri_next_sharers(struct sharer_search *search, struct sharers *sharers) {
    while (search->next < search->window.end &&
           search->is_given[search->next - search->window.begin])
        search->next++;
    if (search->next == search->call->args.batch) return false;
    if (search->next == search->window.end) open_window(search);
    sharers->count = 1;
    sharers->members[0] = (int32_t)search->next;
    sharers->keys = span_at(search, search->next++);

    /* A run that holds none of these three columns would save little. The middle comes first, so
     * that a long run with a few sequences goes before a short prompt with all. */
    static const int sixteenths[] = {8, 1, 14};
    for (int i = 0; i < 3 && sharers->count == 1 && !is_empty(sharers->keys); i++)
        gather_at(search, sharers->keys.begin + length(sharers->keys) * sixteenths[i] / 16,
                  sharers);
    for (int64_t i = 0; i < sharers->count; i++)
        search->is_given[sharers->members[i] - search->window.begin] = true;
    return true;
}
