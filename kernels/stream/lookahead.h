/* What to prefetch during a tile: the rows that are read a little later. */
#ifndef LOWTRI_KERNELS_STREAM_LOOKAHEAD_H
#define LOWTRI_KERNELS_STREAM_LOOKAHEAD_H

#include "kernels/stream/state.h"

/* The room that `spans` needs, beside the last. Only heads that are neither side by side nor in
 * runs need a span for each row of each. Elsewhere, a list that outgrows it is cut short. */
INLINE int64_t most_spans(const struct job *job) {
    const struct matrix *k = &job->cache->k;
    const bool has_runs = k->tensor.token_stride == row_bytes(k) && !job->method.reads_list;
    const bool is_apart = !has_runs && k->tensor.head_stride != row_bytes(k);
    return (is_apart ? job->head_count : 1) * LISTED_ROWS;
}

/* Sets how far and how fast the job prefetches. Its slices are chosen. */
void choose_lead(struct decode *state) PER_SIMD(choose_lead);

/* The columns after the tile that are listed, for their K to be prefetched. */
INLINE struct range next_keys(const struct decode *state) {
    const int64_t begin = state->tile->keys.end;
    return (struct range){begin, clamp64(state->job->keys.end, begin, begin + state->lead_keys)};
}

/* Aims `state->ahead` for a tile whose rows are listed. If nothing has fetched its first rows, this
 * asks for them all at once. */
void look_ahead(struct decode *state) PER_SIMD(look_ahead);

/* Makes up to `bytes` more of the lead due. */
INLINE void build_lead_up(struct decode *state, int64_t bytes) {
    bytes = min64(bytes, state->owed_bytes);
    state->owed_bytes -= bytes;
    state->ahead.due += bytes << PACE_BITS;
}

/* Since the last look_ahead, along the first stream. */
int64_t bytes_fetched(const struct decode *state) PER_SIMD(bytes_fetched);

#endif
