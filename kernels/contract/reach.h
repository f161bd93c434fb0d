/* A query's reach: the key positions that the position rules let it see. */
#ifndef LOWTRI_KERNELS_CONTRACT_REACH_H
#define LOWTRI_KERNELS_CONTRACT_REACH_H

#include "kernels/contract/views.h"

/* The rules intersect to two ranges at most: one around the query, and one from position zero. */
struct reach {
    struct range near, global;
};

INLINE int64_t query_position(const struct sequence *sequence, int64_t query) {
    if (sequence->is_pool) return sequence->pooled_queries[query].position;
    return sequence->q_positions ? sequence->q_positions[query]
                                 : query + sequence->q_offset - sequence->key_origin;
}

INLINE struct reach reach_of(const struct position_rules *rules, const struct sequence *sequence,
                             int64_t position) {
    struct range chunk = {-FAR_AWAY, FAR_AWAY};
    if (rules->chunk) {
        const int64_t into_chunk = (position % rules->chunk + rules->chunk) % rules->chunk;
        chunk = (struct range){position - into_chunk, position - into_chunk + rules->chunk};
    }
    const struct range window = {position - rules->window_left, position + rules->window_right + 1};
    struct range near = intersection(chunk, window);
    struct range global = intersection(chunk, (struct range){0, rules->global_keys});
    if (!rules->causal) return (struct reach){near, global};

    /* The prefix starts at position zero, so for a query below that it joins the global keys. */
    const int64_t visible_end = max64(position + 1, sequence->prefix);
    if (position < 0) global.end = max64(global.end, near.end);
    global.end = min64(global.end, visible_end);
    near.end = min64(near.end, position < 0 ? position + 1 : visible_end);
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
INLINE struct reach reach_of_queries(const struct position_rules *rules,
                                     const struct sequence *sequence, struct range queries) {
    if (is_empty(queries)) return (struct reach){0};
    if (sequence->q_positions || sequence->is_pool)
        return (struct reach){.near = {-FAR_AWAY, FAR_AWAY}};
    return reach_hull(reach_of(rules, sequence, query_position(sequence, queries.begin)),
                      reach_of(rules, sequence, query_position(sequence, queries.end - 1)));
}

/* The live columns that those queries reach. No other is read for them. */
INLINE struct reach columns_within_reach(const struct position_rules *rules,
                                         const struct sequence *sequence, struct range queries) {
    const struct reach reach = reach_of_queries(rules, sequence, queries);
    return (struct reach){columns_of(sequence, reach.near, sequence->live_keys),
                          columns_of(sequence, reach.global, sequence->live_keys)};
}

/* From the first of them to the last. */
INLINE struct range keys_within_reach(const struct position_rules *rules,
                                      const struct sequence *sequence, struct range queries) {
    const struct reach reach = reach_of_queries(rules, sequence, queries);
    return columns_of(sequence, hull(reach.near, reach.global), sequence->live_keys);
}

#endif
