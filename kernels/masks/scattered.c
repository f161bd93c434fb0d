#include "kernels/masks/scattered.h"

enum {
    WORDS_PER_SAMPLE = 8,
    MOST_EMPTY_WORDS = 3, /* in a row, before a block is taken to be hidden */
};

/* In the time that it takes to multiply a key by a row. */
enum {
    KEY_COST = 8,    /* of reading a key */
    WORD_COST = 5,   /* of reading a mask word for one query, which a scan spares prefill */
    LIST_COST = 200, /* of starting and finishing a stream */
};

/* A listed key is further from the last, and prefill may have had a faster engine. */
#define LIST_SLOWDOWN 1.5

/* One word of each block, in a place that moves so as not to fall in step with a pattern. */
INLINE int64_t sampled_column(int64_t block, int turn) {
    return (block * WORDS_PER_SAMPLE + (5 * block + 3 + turn) % WORDS_PER_SAMPLE) * MASK_WORD_KEYS;
}

struct costs {
    int64_t together, listed;
};

/* A run that meets the word's edge is taken to go on, as it does at the corner of a window. */
INLINE int64_t likely_keys(uint64_t keys) {
    return (keys & 3) == 3 || keys >> (MASK_WORD_KEYS - 2) == 3 ? MASK_WORD_KEYS
                                                                : __builtin_popcountll(keys);
}

static void add_costs(const struct row_set *set, const struct tile *tile, struct costs *costs) {
    uint64_t seen = 0;
    for (int i = 0; i < set->count; i++) {
        const uint64_t keys = first_word_of(tile, i);
        const bool starts_list = i == 0 || set->rows[i].query != set->rows[i - 1].query ||
                                 keys != first_word_of(tile, i - 1);
        costs->listed += likely_keys(keys) * (starts_list ? KEY_COST + 1 : 1);
        seen |= keys;
    }
    const int64_t span = MASK_WORD_KEYS - __builtin_clzll(seen) - __builtin_ctzll(seen);
    costs->together += span * (KEY_COST + set->count);
}

/* A few rows may see next to nothing of one word, so this reads on until it can tell. */
static void sample_block(const struct job *probe, const struct row_set *set, int64_t block,
                         struct tile *tile, struct costs *costs) {
    const bool streams = probe->method.algorithm->streams_cache;
    for (int turn = 0; turn < WORDS_PER_SAMPLE; turn++) {
        const int64_t origin = sampled_column(block, turn);
        if (is_empty(live_keys_at(probe, origin))) continue;
        if (!streams) costs->listed += length(queries_in(set)) * WORD_COST;
        if (classify_tile(probe, set, origin, tile)) add_costs(set, tile, costs);
        if (costs->together >= (int64_t)MASK_WORD_KEYS * (KEY_COST + set->count)) return;
        if (!costs->together && turn + 1 >= MOST_EMPTY_WORDS) return;
    }
}

bool is_scattered(const struct job *part, const struct row_set *set, struct tile *spare) {
    if (!part->method.list_algorithm) return false;
    struct job probe = *part;
    probe.method.key_tile = MASK_WORD_KEYS;
    probe.trace = NULL;
    /* A job's keys also follow from the rows of its other sets. */
    probe.keys = intersection(
        part->keys, keys_within_reach(&part->mask->rules, part->sequence, queries_in(set)));
    const int64_t queries = length(queries_in(set));
    struct costs costs = {.listed = queries * LIST_COST / WORDS_PER_SAMPLE};
    for (int64_t block = probe.keys.begin / ((int64_t)WORDS_PER_SAMPLE * MASK_WORD_KEYS);
         sampled_column(block, 0) < probe.keys.end; block++)
        sample_block(&probe, set, block, spare, &costs);
    return (double)costs.listed * LIST_SLOWDOWN < (double)costs.together;
}
