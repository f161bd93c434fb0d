#include "kernels/stream/lookahead.h"

#include "kernels/base/cache_rows.h"

enum {
    RUN_KEYS = 8,       /* rows are tested for lying end to end in groups of this many */
    FIRST_BYTES = 2048, /* about as many lines as can be in flight */
    COLD_BYTES = 6144,
    MOST_GAP = 2 * CACHE_LINE, /* between rows that are fetched as a run, with what lies between */
};

/* As in a latent cache. QK has then read all that PV needs. */
INLINE bool has_values_in_keys(const struct cache_view *cache) {
    return cache->v.tensor.data == cache->k.tensor.data;
}

/* Such heads are fetched together, in the order of their addresses, which memory serves far sooner
 * than one head's rows. Others go in the order of reading. */
INLINE int64_t heads_side_by_side(const struct decode *state, const struct operand *operand) {
    return operand->matrix->tensor.head_stride == operand->fetched_bytes ? state->head_count : 1;
}

static void prefetch_bytes(const char *first, int64_t bytes) {
    for (int64_t byte = 0; byte < bytes; byte += CACHE_LINE) prefetch_line(first + byte, INTO_L2);
}

/* The first miss of a job walks the page tables too. It can do so while Q is being placed. */
static void touch_first_rows(const struct decode *state) {
    const struct job *job = state->job;
    const struct range first = {job->keys.begin, job->keys.begin + 1};
    const char *key = NULL, *value = NULL;
    if (is_empty(job->keys)) return;
    locate_rows(job, &job->cache->k.tensor, first, &key);
    locate_rows(job, &job->cache->v.tensor, first, &value);
    prefetch_bytes(key, FIRST_BYTES);
    prefetch_bytes(value, CACHE_LINE);
}

void choose_lead(struct decode *state) {
    const struct method *method = &state->job->method;
    const struct cache_view *cache = state->job->cache;
    struct operand *keys = &state->operands[QK], *values = &state->operands[PV];
    state->ahead = no_lookahead();
    if (!method->prefetch) return;
    touch_first_rows(state);
    state->ahead.level = value_of(method->variants, VARIANT_PREFETCH_LEVEL);
    keys->fetched_bytes = has_contiguous_rows(&cache->k.tensor) ? row_bytes(&cache->k) : 0;
    values->fetched_bytes = has_contiguous_rows(&cache->v.tensor) ? row_bytes(&cache->v) : 0;

    const float unit = (float)(1 << PACE_BITS) / (float)length(state->job->rows);
    if (has_values_in_keys(cache)) { /* both products fetch the next tile's keys */
        values->fetched_bytes = 0;
        keys->pace = values->pace =
            unit * (float)keys->fetched_bytes / (float)(cache->k.width + cache->v.width);
        state->lead_keys = DECODE_KEY_TILE;
        state->lead_bytes = state->head_count * DECODE_KEY_TILE * keys->fetched_bytes;
        return;
    }
    keys->pace = unit * (float)keys->fetched_bytes / (float)cache->k.width;
    values->pace = unit * (float)values->fetched_bytes / (float)cache->v.width;

    /* PV starts by reading from every key of its slice, so the distance counts from there. */
    const uint32_t distance = (uint32_t)value_of(method->variants, VARIANT_PREFETCH_KIB) << 10;
    const uint32_t key_bytes = (uint32_t)(heads_side_by_side(state, keys) * row_bytes(&cache->k));
    state->lead_keys = min64(state->slice_keys + distance / key_bytes, DECODE_KEY_TILE);
    state->lead_bytes = state->lead_keys * key_bytes;
}

/* ---- One stream, in the order of reading ---- */

struct span_list {
    struct byte_span *next, *full;
    intptr_t begin, end; /* the rows that lie end to end so far */
    int64_t bytes;       /* of the finished spans */
};

INLINE void finish_span(struct span_list *list) {
    const intptr_t begin = list->begin & -CACHE_LINE;
    const intptr_t end = (list->end + CACHE_LINE - 1) & -CACHE_LINE;
    if (begin == end || list->next == list->full) return;
    *list->next = (struct byte_span){begin, end, list->bytes, list->next + 1};
    list->next++;
    list->bytes += end - begin;
}

INLINE void add_bytes(struct span_list *list, const char *first, int64_t bytes) {
    if ((intptr_t)first != list->end) {
        finish_span(list);
        list->begin = list->end = (intptr_t)first;
    }
    list->end += bytes;
}

/* A guess from the ends, which costs only speed if it is wrong. */
INLINE bool is_run(const char *const *rows, int64_t count, int64_t bytes) {
    return (intptr_t)rows[count - 1] - (intptr_t)rows[0] == (count - 1) * bytes &&
           rows[0] != zero_row;
}

__attribute__((noinline)) static void
add_scattered_rows(struct span_list *list, const char *const *rows, int64_t count, int64_t bytes) {
    struct span_list own = *list;
    for (int64_t first = 0; first < count; first += RUN_KEYS) {
        const int64_t end = min64(first + RUN_KEYS, count);
        if (is_run(rows + first, end - first, bytes)) {
            add_bytes(&own, rows[first], (end - first) * bytes);
            continue;
        }
        for (int64_t i = first; i < end; i++)
            if (rows[i] != zero_row) add_bytes(&own, rows[i], bytes);
    }
    *list = own;
}

__attribute__((noinline)) static void add_entries(struct span_list *list,
                                                  const struct decode *state,
                                                  enum product_kind kind, int64_t begin,
                                                  int64_t count) {
    const struct operand *operand = &state->operands[kind];
    const int64_t together = heads_side_by_side(state, operand);
    const int64_t own_bytes = together * operand->fetched_bytes,
                  stride = operand->matrix->tensor.token_stride;
    const int64_t bytes =
        own_bytes && stride > own_bytes && stride <= own_bytes + MOST_GAP ? stride : own_bytes;
    const int64_t step = together == state->head_count ? count : state->slice_keys;
    for (int64_t first = 0; bytes && first < count; first += step) {
        const int64_t keys = min64(step, count - first);
        for (int64_t i = 0; i < state->head_count; i += together) {
            const char *const *rows = state->heads[i].cache_rows + begin + first;
            if (!state->tile->mixed && is_run(rows, keys, bytes))
                add_bytes(list, rows[0], keys * bytes);
            else
                add_scattered_rows(list, rows, keys, bytes);
        }
    }
}

/* Starts at the tile's first row, with the lead due. Unless it `is_cold`, the tile before has
 * fetched that much. */
static void follow_reading(struct decode *state, bool is_cold) {
    const int64_t count = length(state->tile->keys);
    struct span_list list = {.next = state->spans, .full = state->spans + state->span_room};
    add_entries(&list, state, QK, 0, count);
    add_entries(&list, state, PV, count, count);
    add_entries(&list, state, QK, 2 * count, length(next_keys(state)));
    finish_span(&list);
    const intptr_t at_hand = (intptr_t)state->heads->cache_rows;
    *list.next = (struct byte_span){at_hand, at_hand + 2048, INT64_MAX / 2, list.next};

    /* Spans are whole lines and may hold gaps, so they can have more to fetch than their rows. */
    const int64_t row_bytes = state->head_count * ((count + length(next_keys(state))) *
                                                       state->operands[QK].fetched_bytes +
                                                   count * state->operands[PV].fetched_bytes);
    state->haste = list.bytes > row_bytes ? (float)list.bytes / (float)row_bytes : 1;
    struct lookahead *ahead = &state->ahead;
    const int64_t lead = (int64_t)((float)state->lead_bytes * state->haste);
    const struct byte_span *span = state->spans;
    while (!is_cold && span < list.next && span->bytes_before + span->end - span->begin <= lead)
        span++;
    ahead->span = span;
    ahead->at = span->begin + (is_cold || span == list.next ? 0 : lead - span->bytes_before);
    ahead->apart = 0;
    state->skipped_bytes = is_cold ? 0 : min64(lead, list.bytes);
    /* QK reads in order, so it can start before all of the lead is asked for. */
    const bool builds_up = is_cold && !state->engine->uses_panel &&
                           heads_side_by_side(state, &state->operands[QK]) > 1;
    const int64_t burst = min64(lead, state->head_count * (builds_up ? FIRST_BYTES : COLD_BYTES));
    ahead->due = burst << PACE_BITS;
    if (is_cold) catch_up(ahead, 0);
    state->owed_bytes = builds_up ? lead - burst : 0;
    ahead->due = (lead - state->owed_bytes) << PACE_BITS;
}

/* ---- Two streams, along K and V ---- */

INLINE bool suits_two_streams(const struct decode *state) {
    const struct operand *keys = &state->operands[QK], *values = &state->operands[PV];
    return value_of(state->job->method.variants, VARIANT_PREFETCH_STREAMS) == 2 &&
           state->head_count == 1 && !state->job->sequence->page_table &&
           !state->job->sequence->key_list && !state->tile->mixed &&
           keys->fetched_bytes == values->fetched_bytes &&
           keys->fetched_bytes == keys->matrix->tensor.token_stride &&
           values->fetched_bytes == values->matrix->tensor.token_stride;
}

/* Each goes at half the speed of reading, so K needs half a tile's start on V. */
static void follow_both(struct decode *state, bool is_cold) {
    const int64_t count = length(state->tile->keys), lead = state->lead_bytes;
    const int64_t start = lead + count / 2 * state->operands[QK].fetched_bytes;
    const char *keys = state->heads->cache_rows[0], *values = state->heads->cache_rows[count];
    if (is_cold) {
        prefetch_bytes(keys, start);
        prefetch_bytes(values, lead);
    }
    struct lookahead *ahead = &state->ahead;
    ahead->at = (intptr_t)keys + start;
    ahead->apart = (intptr_t)values + lead - ahead->at;
    ahead->due = 0;
    ahead->span = state->spans;
    *state->spans = (struct byte_span){.begin = ahead->at, .end = INTPTR_MAX};
    state->haste = 0.5F;
    state->skipped_bytes = 0;
    TRACE(state->job->trace, two_stream_tiles, 1);
}

void look_ahead(struct decode *state) {
    const struct range keys = state->tile->keys, fetched = state->fetched_keys;
    const bool is_cold = keys.begin < fetched.begin || keys.begin >= fetched.end;
    if (suits_two_streams(state))
        follow_both(state, is_cold || !state->ahead.apart);
    else
        follow_reading(state, is_cold);
    state->fetched_keys = next_keys(state);
}

int64_t bytes_fetched(const struct decode *state) {
    const struct byte_span *span = state->ahead.span;
    if (span->next != span)
        return span->bytes_before + state->ahead.at - span->begin - state->skipped_bytes;
    return span == state->spans
               ? 0
               : span[-1].bytes_before + span[-1].end - span[-1].begin - state->skipped_bytes;
}
