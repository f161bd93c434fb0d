/* The structured rules (causal, prefix, window, global keys, chunks) as ranges of key positions. */
#ifndef LOWTRI_KERNELS_CONTRACT_REACH_H
#define LOWTRI_KERNELS_CONTRACT_REACH_H

#include "kernels/contract/job.h"

/* Beyond any position, yet safe to add one to. */
#define FAR_AWAY (INT64_C(1) << 40)

/* The rules intersect to at most two ranges, since only global keys stand apart. */
struct reach {
    struct range near, global;
};

INLINE int64_t query_position(const struct sequence *sequence, int64_t query) {
    return sequence->q_positions ? sequence->q_positions[query]
                                 : query + sequence->q_offset - sequence->key_origin;
}

static inline struct reach reach_of(const lowtri_attention *args, const struct sequence *sequence,
                                    int64_t position) {
    struct range allowed = {-FAR_AWAY, FAR_AWAY};
    if (args->chunk) {
        const int64_t into_chunk = (position % args->chunk + args->chunk) % args->chunk;
        allowed = (struct range){position - into_chunk, position - into_chunk + args->chunk};
    }
    const struct range window = {
        args->has_window_left ? position - args->window_left : -FAR_AWAY,
        args->has_window_right ? position + args->window_right + 1 : FAR_AWAY,
    };
    struct range near = intersection(allowed, window);
    struct range global = intersection(allowed, (struct range){0, args->global_keys});
    if (!args->causal) return (struct reach){near, global};

    /* The prefix starts at position zero, so for a query below that it stands apart too. */
    const int64_t seen_end = max64(position + 1, sequence->prefix);
    if (position < 0) global.end = max64(global.end, near.end);
    global.end = min64(global.end, seen_end);
    near.end = min64(near.end, position < 0 ? position + 1 : seen_end);
    return (struct reach){near, global};
}

INLINE struct reach reach_hull(struct reach a, struct reach b) {
    return (struct reach){hull(a.near, b.near), hull(a.global, b.global)};
}

/* The columns among `keys` that can hold any of `positions`. */
INLINE struct range columns_of(const struct sequence *sequence, struct range positions,
                               struct range keys) {
    if (sequence->key_positions && !is_empty(positions)) return keys;
    const int64_t origin = sequence->key_origin;
    return intersection(keys, (struct range){positions.begin + origin, positions.end + origin});
}

/* The reach of a run of queries. Both its ends move forward with the query, so two rows tell. */
static inline struct reach reach_of_queries(const lowtri_attention *args,
                                            const struct sequence *sequence, struct range queries) {
    if (is_empty(queries)) return (struct reach){0};
    if (sequence->q_positions) return (struct reach){.near = {-FAR_AWAY, FAR_AWAY}};
    return reach_hull(reach_of(args, sequence, query_position(sequence, queries.begin)),
                      reach_of(args, sequence, query_position(sequence, queries.end - 1)));
}

/* From the first to the last live column that those queries reach. No other is read for them. */
INLINE struct range keys_within_reach(const lowtri_attention *args, const struct sequence *sequence,
                                      struct range queries) {
    const struct reach reach = reach_of_queries(args, sequence, queries);
    return columns_of(sequence, hull(reach.near, reach.global), sequence->live_keys);
}

#endif
