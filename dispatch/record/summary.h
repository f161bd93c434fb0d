/* A program's calls, counted by kind, in a bounded space. */
#ifndef LOWTRI_DISPATCH_RECORD_SUMMARY_H
#define LOWTRI_DISPATCH_RECORD_SUMMARY_H

#include <stdint.h>

/* What a call may have or lack, by its name in the file. */
#define FOR_EACH_CALL_TRAIT(X)           \
    X(CALL_CAUSAL, "causal")             \
    X(CALL_PADDED, "padded")             \
    X(CALL_PREFIX, "prefix")             \
    X(CALL_POSITIONS, "positions")       \
    X(CALL_SEGMENTS, "segments")         \
    X(CALL_BLOCK_MASK, "block_mask")     \
    X(CALL_SOFTCAP, "softcap")           \
    X(CALL_ALIBI, "alibi")               \
    X(CALL_SINKS, "sinks")               \
    X(CALL_PACKED, "packed")             \
    X(CALL_PAGED, "paged")               \
    X(CALL_VALUE_IN_KEY, "value_in_key") \
    X(CALL_DROPOUT, "dropout")           \
    X(CALL_REPRODUCIBLE, "reproducible") \
    X(CALL_BACKWARD, "backward")         \
    X(CALL_HOST_THREADS, "host_threads") \
    X(CALL_KEY_INDICES, "key_indices")   \
    X(CALL_SHARED_KEYS, "shared_keys")

#define CALL_TRAIT_ID(id, name) id,
enum call_trait { FOR_EACH_CALL_TRAIT(CALL_TRAIT_ID) CALL_TRAIT_COUNT };

enum { NO_DENSE_MASK = -1, MAX_TALLIES = 256 };

/* Totals stop here, so that no sum of two overflows. */
#define MAX_TOTAL (INT64_MAX / 2)

/* Every member has one size, so that two kinds compare as bytes. */
struct call_kind {
    int32_t query_type, key_type, value_type, precision;
    int32_t heads, kv_heads, width, value_width;
    int32_t query_layout, cache_layout; /* head-major or token-major */
    int32_t mask_type;
    int32_t window, chunk, top_k; /* zero is off */
    int32_t threads, algorithm;
    uint32_t traits;
};

/* The sequences of one kind whose live lengths lie in the same octaves. */
struct call_tally {
    struct call_kind kind;
    int32_t batch, queries, keys; /* of the longest */
    int64_t sequences, pairs;     /* the second is the sum of queries times keys */
    int64_t nanoseconds, tuned_nanoseconds;
};

struct call_summary {
    int64_t call_count;
    int64_t unlisted_nanoseconds; /* of the cheapest tallies, when there were too many */
    int count;
    struct call_tally tallies[MAX_TALLIES];
};

static inline int has_call_trait(const struct call_kind *kind, enum call_trait trait) {
    return kind->traits >> trait & 1;
}

void lowtri_add_tally(struct call_summary *summary, const struct call_tally *tally);
void lowtri_add_summary(struct call_summary *summary, const struct call_summary *more);
void lowtri_sort_costliest_first(struct call_summary *summary);

#endif
