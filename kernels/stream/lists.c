#include "kernels/stream/lists.h"

#include "kernels/masks/scattered.h"
#include "kernels/stream/state.h"

/* What judges a set. The algorithms then take the scratch for themselves. */
struct probe {
    struct row_set set;
    struct tile tile;
};

static struct job job_of_rows(const struct job *job, struct range rows) {
    struct job some = *job;
    some.rows = rows;
    if (job->parts)
        some.parts = state_at(job->parts, rows.begin - job->rows.begin, job->cache->v.width);
    return some;
}

static struct method listed_method(struct method method) {
    if (!method.algorithm->streams_cache) method.engine = ENGINE_F32;
    method.algorithm = method.list_algorithm;
    method.key_tile = method.algorithm->key_tile;
    method.reads_list = true;
    return method;
}

static int64_t most_listed_rows(const struct job *job) {
    return min64(job->query->group, MAX_SET_ROWS);
}

/* Lists are short, so heads share the start of a stream, when memory is idle. */
static int64_t heads_at_once(const struct job *job) {
    const bool lie_apart = job->cache->k.tensor.head_stride != row_bytes(&job->cache->k);
    const int64_t most = lie_apart ? (int)MOST_LISTED_HEADS : (int)MAX_JOB_HEADS;
    return min64(job->head_count, min64(most, MAX_SET_ROWS / most_listed_rows(job)));
}

static int32_t *take_list(const struct job *job, struct arena *arena) {
    return arena_take(arena, (size_t)(max64(length(job->keys), 0) + LIST_SLACK) * sizeof(int32_t));
}

/* Of the rows of one query, from the first on, those that see what it does. */
static struct range rows_alike(const struct job *query, const struct row_set *set, bool *biased) {
    int count = masks_differ_by_head(query->mask) ? 1 : set->count;
    while (count < set->count && see_same_keys(query, set->rows, &set->rows[count], biased))
        count++;
    return (struct range){set->first, set->first + count};
}

/* Attends the first of a query's rows, and returns where it stopped. The rules are spent on making
 * the list, so the stream gets a call with none. */
static int64_t attend_query(struct job *query, void *scratch) {
    struct arena arena = {scratch, 0};
    int32_t *columns = take_list(query, &arena);
    struct row_set *set = (struct row_set *)(arena.memory + arena.used);
    describe_rows(query, query->rows, set);
    struct mask_view mask = {.rules = {.window_left = FAR_AWAY, .window_right = FAR_AWAY}};
    const int64_t count = list_visible_keys(query, set->rows, columns, &mask.is_biased);
    query->rows = rows_alike(query, set, &mask.is_biased);

    struct sequence sequence = *query->sequence;
    sequence.key_list = columns;
    sequence.live_keys = (struct range){0, count};
    sequence.q_segments = sequence.key_segments = NULL;
    for (int64_t head = 0; head < query->head_count; head += heads_at_once(query)) {
        struct job listed = job_of_head(query, head);
        listed.head_count = min64(heads_at_once(query), query->head_count - head);
        listed.method = listed_method(query->method);
        listed.mask = &mask;
        listed.sequence = &sequence;
        listed.keys = sequence.live_keys;
        listed.trace = NULL;
        TRACE(query->trace, listed_starts, 1);
        listed.method.algorithm->attend(&listed, arena.memory + arena.used);
    }
    TRACE(query->trace, listed_pairs, query->head_count * length(query->rows) * count);
    return query->rows.end;
}

static void attend_each_query(const struct job *part, struct range rows, void *scratch) {
    const int64_t group = part->query->group;
    while (!is_empty(rows)) {
        const int64_t end = min64(round_down(rows.begin, group) + group, rows.end);
        struct job query = job_of_rows(part, (struct range){rows.begin, end});
        rows.begin = attend_query(&query, scratch);
    }
}

static void attend_unlisted(const struct job *job, void *scratch) {
    if (!job->method.heads_only_share_lists) {
        job->method.algorithm->attend(job, scratch);
        return;
    }
    for (int64_t head = 0; head < job->head_count; head++) {
        const struct job share = job_of_head(job, head);
        job->method.algorithm->attend(&share, scratch);
    }
}

static void attend_together(const struct job *part, struct range rows, void *scratch) {
    if (is_empty(rows)) return;
    const struct job some = job_of_rows(part, rows);
    attend_unlisted(&some, scratch);
}

/* A piece has one part of the keys, and heads that share their masks. */
static int64_t piece_count(const struct job *job) {
    return job->part_count * (masks_differ_by_head(job->mask) ? job->head_count : 1);
}

static struct job piece_of(const struct job *job, int64_t index) {
    const struct job part = job_of_part(job, index % job->part_count);
    return masks_differ_by_head(job->mask) ? job_of_head(&part, index / job->part_count) : part;
}

/* The rows of the first scattered set from `row` on. If there is none, they are empty and at the
 * end. */
static struct range next_scattered_set(const struct job *piece, int64_t row, struct probe *probe) {
    const int set_rows = piece->method.algorithm->set_rows;
    for (; row < piece->rows.end; row += set_rows) {
        const struct range rows = {row, min64(row + set_rows, piece->rows.end)};
        describe_rows(piece, rows, &probe->set);
        if (is_scattered(piece, &probe->set, &probe->tile)) return rows;
    }
    return (struct range){piece->rows.end, piece->rows.end};
}

static bool has_scattered_set(const struct job *job, struct probe *probe) {
    for (int64_t i = 0; i < piece_count(job); i++) {
        const struct job piece = piece_of(job, i);
        if (!is_empty(next_scattered_set(&piece, piece.rows.begin, probe))) return true;
    }
    return false;
}

__attribute__((nonnull)) void attend_with_lists(const struct job *job, void *scratch) {
    /* Given them all, the algorithm prefetches from one piece into the next. */
    if (piece_count(job) > 1 && !has_scattered_set(job, scratch)) {
        attend_unlisted(job, scratch);
        return;
    }
    for (int64_t i = 0; i < piece_count(job); i++) {
        const struct job piece = piece_of(job, i);
        for (int64_t row = piece.rows.begin; row < piece.rows.end;) {
            const struct range scattered = next_scattered_set(&piece, row, scratch);
            attend_together(&piece, (struct range){row, scattered.begin}, scratch);
            attend_each_query(&piece, scattered, scratch);
            row = scattered.end;
        }
    }
}

size_t listing_scratch_bytes(const struct job *job) {
    struct job listed = *job, unlisted = *job;
    if (job->method.heads_only_share_lists) unlisted.head_count = 1;
    listed.method = listed_method(job->method);
    listed.head_count = heads_at_once(job);
    listed.rows = (struct range){0, most_listed_rows(job)};
    struct arena list = {0};
    take_list(job, &list);
    const int64_t streaming = (int64_t)listed.method.algorithm->scratch_bytes(&listed);
    return (size_t)max64((int64_t)list.used + max64(streaming, sizeof(struct probe)),
                         (int64_t)job->method.algorithm->scratch_bytes(&unlisted));
}
