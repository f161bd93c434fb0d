/* Whether a tile is empty, full or mixed: one mechanism for every rule and both kernels.
 *
 * Each rule first gives its coverage of the whole tile, which is cheap. Only the rules that hide
 * part of the tile are then asked for bits, row by row, and the tile is trimmed to those. */
#ifndef LOWTRI_KERNELS_VISIBILITY_H
#define LOWTRI_KERNELS_VISIBILITY_H

#include "kernels/dense_mask.h"
#include "kernels/row_set.h"

enum { LANE_KEYS = 32 }; /* the bits that one lane can hold */

struct tile {
    int64_t origin;    /* a multiple of WORD_KEYS; buffers and bits count keys from here */
    struct range keys; /* the columns to compute */
    struct range live; /* the columns that may be read */
    bool mixed;        /* some pair in `keys` is hidden */
    bool biased;
    /* For a mixed tile. Rows are the minor axis, as they are in a panel's lanes. */
    alignas(CACHE_LINE) uint32_t visible[MAX_TILE_KEYS / LANE_KEYS][MAX_SET_ROWS];
};

/* The rules that hide part of a tile. */
struct partial_rules {
    bool reach, blocks, masks[MAX_DENSE_MASKS];
};

/* The keys to compute, counted from the origin. */
INLINE struct range keys_within(const struct tile *tile) {
    return (struct range){tile->keys.begin - tile->origin, tile->keys.end - tile->origin};
}

INLINE bool is_visible(const struct tile *tile, int row, int64_t column) {
    const uint64_t key = (uint64_t)(column - tile->origin);
    return !tile->mixed || (tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS & 1);
}

/* The start of the first tile from `column` on that `reach` can touch, or past the job's keys.
 * Jumping like this keeps a window's cost linear in length. */
INLINE int64_t next_tile(const struct job *job, struct reach reach, int64_t column) {
    const struct range rest = {max64(column, job->keys.begin), job->keys.end};
    const struct range next = job->method.computes_hidden
                                  ? rest
                                  : hull(columns_of(job->sequence, reach.near, rest),
                                         columns_of(job->sequence, reach.global, rest));
    return is_empty(next) ? job->keys.end : round_down(next.begin, job->method.key_tile);
}

/* ---- Coverage of a whole tile ---- */

INLINE struct range positions_in(const struct sequence *sequence, struct range keys) {
    if (!sequence->key_positions)
        return (struct range){keys.begin - sequence->key_origin, keys.end - sequence->key_origin};
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int64_t column = keys.begin; column < keys.end; column++) {
        const int32_t position = sequence->key_positions[column];
        lowest = position < lowest ? position : lowest;
        highest = position > highest ? position : highest;
    }
    return (struct range){lowest, (int64_t)highest + 1};
}

INLINE int reach_coverage(const struct job *job, const struct row_set *set, struct range keys) {
    const struct range positions = positions_in(job->sequence, keys);
    if (contains(set->by_all.near, positions) || contains(set->by_all.global, positions))
        return SOME_VISIBLE;
    if (is_empty(intersection(set->by_any.near, positions)) &&
        is_empty(intersection(set->by_any.global, positions)))
        return SOME_HIDDEN;
    return SOME_VISIBLE | SOME_HIDDEN;
}

/* ORs the bytes of `grid` over a set's heads and the given rows and columns. Under `booleans`, each
 * byte is first turned into a coverage. */
INLINE int grid_coverage(const struct job *job, const struct row_set *set,
                         const lowtri_tensor *grid, struct range rows, struct range columns,
                         bool booleans) {
    const int64_t head_count = grid->head_stride ? min64(job->call->group, set->count) : 1;
    if (!grid->token_stride) rows.end = rows.begin + 1;
    int coverage = 0;
    for (int64_t i = 0; i < head_count; i++) {
        for (int64_t column = columns.begin; column < columns.end; column++) {
            const char *entries = row_address(grid, job->sequence->index, set->rows[i].head, 0) +
                                  column * grid->element_stride;
            for (int64_t row = rows.begin; row < rows.end; row++) {
                const int entry = (uint8_t)entries[row * grid->token_stride];
                coverage |= !booleans ? entry : entry ? SOME_VISIBLE : SOME_HIDDEN;
            }
        }
    }
    return coverage;
}

INLINE struct range queries_of(const struct row_set *set) {
    return (struct range){set->rows[0].query, set->rows[set->count - 1].query + 1};
}

INLINE struct range blocks_of(struct range range, int64_t block_size) {
    return (struct range){range.begin / block_size, divide_up(range.end, block_size)};
}

INLINE int block_coverage(const struct job *job, const struct row_set *set, struct range keys) {
    const lowtri_attention *args = &job->call->args;
    if (!args->block_mask.data) return SOME_VISIBLE;
    return grid_coverage(job, set, &args->block_mask, blocks_of(queries_of(set), args->block_rows),
                         blocks_of(keys, args->block_keys), true);
}

INLINE int mask_coverage(const struct job *job, const struct row_set *set,
                         const struct dense_mask *mask, struct range keys) {
    if (!mask->summary.data) return SOME_VISIBLE | SOME_HIDDEN;
    return grid_coverage(job, set, &mask->summary, queries_of(set), blocks_of(keys, WORD_KEYS),
                         false);
}

/* ---- Bits of one row. Bit 0 is column `word`, and `keys` are the word's live columns. ---- */

INLINE uint64_t reach_bits(const struct sequence *sequence, struct reach reach, int64_t word,
                           struct range keys) {
    if (!sequence->key_positions) {
        const int64_t first = word - sequence->key_origin;
        const uint64_t near = bits_between(reach.near.begin - first, reach.near.end - first);
        if (is_empty(reach.global)) return near;
        return near | bits_between(reach.global.begin - first, reach.global.end - first);
    }
    char visible[WORD_KEYS] = {0};
    for (int64_t column = keys.begin; column < keys.end; column++) {
        const int64_t key = sequence->key_positions[column];
        visible[column - word] = (char)(((reach.near.begin <= key) & (key < reach.near.end)) |
                                        ((reach.global.begin <= key) & (key < reach.global.end)));
    }
    return nonzero_bytes(visible);
}

INLINE uint64_t block_bits(const struct job *job, const struct row *row, int64_t word,
                           struct range keys) {
    const lowtri_attention *args = &job->call->args;
    const char *entries = row_address(&args->block_mask, job->sequence->index, row->head,
                                      row->query / args->block_rows);
    const int64_t size = args->block_keys;
    const struct range blocks = blocks_of(keys, size);
    uint64_t bits = 0;
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        if (entries[block * args->block_mask.element_stride])
            bits |= bits_between(block * size - word, (block + 1) * size - word);
    }
    return bits;
}

INLINE uint64_t row_bits(const struct job *job, const struct row *row, struct partial_rules rules,
                         int64_t word, struct range keys, bool *biased) {
    uint64_t bits = bits_between(keys.begin - word, keys.end - word);
    if (bits && rules.reach) bits &= reach_bits(job->sequence, row->reach, word, keys);
    if (bits && rules.blocks) bits &= block_bits(job, row, word, keys);
    UNROLLED for (int i = 0; i < MAX_DENSE_MASKS; i++) {
        if (!bits || !rules.masks[i]) continue;
        const struct dense_mask *mask = &job->call->masks[i];
        const struct mask_word entries =
            read_mask_word(mask, mask_address(job, &mask->entries, row), word, keys.end - word);
        bits &= entries.visible;
        *biased |= (bits & entries.biased) != 0;
    }
    return bits;
}

/* ---- The verdict ---- */

INLINE bool varies_by_head(const struct call *call, struct partial_rules rules) {
    bool varies = rules.blocks && call->args.block_mask.head_stride;
    for (int i = 0; i < MAX_DENSE_MASKS; i++)
        varies |= rules.masks[i] && call->masks[i].entries.head_stride;
    return varies;
}

INLINE void fill_bits(const struct job *job, const struct row_set *set, struct partial_rules rules,
                      struct tile *tile) {
    const bool by_head = varies_by_head(job->call, rules);
    for (int64_t word = tile->origin; word < tile->live.end; word += WORD_KEYS) {
        const struct range keys = intersection(tile->live, (struct range){word, word + WORD_KEYS});
        uint32_t(*halves)[MAX_SET_ROWS] = &tile->visible[(word - tile->origin) / LANE_KEYS];
        uint64_t bits = 0;
        for (int i = 0; i < round_up(set->count, LANES); i++) {
            const struct row *row = &set->rows[i];
            if (i >= set->count)
                bits = 0;
            else if (i == 0 || by_head || row->query != row[-1].query)
                bits = row_bits(job, row, rules, word, keys, &tile->biased);
            halves[0][i] = (uint32_t)bits;
            halves[1][i] = (uint32_t)(bits >> LANE_KEYS);
        }
    }
}

INLINE struct range round_out(struct range keys, int grain) {
    return (struct range){keys.begin & -grain, (keys.end + grain - 1) & -grain};
}

/* Some rows of a tile, and the keys to compute for them. */
struct pass {
    struct range rows, keys;
    bool mixed;
};

/* The keys of a tile with bits that some of `rows` see, in steps of `grain`. The pass is mixed only
 * if one of those rows misses one of those keys. */
NOINLINE struct pass trim_tile(const struct tile *tile, struct range rows, int grain) {
    const int lane_count = (int)divide_up(tile->live.end - tile->origin, LANE_KEYS);
    uint32_t seen_by_all[MAX_TILE_KEYS / LANE_KEYS];
    struct range seen = {0};
    for (int i = 0; i < lane_count; i++) {
        uint32_t any = 0, all = UINT32_MAX;
        for (int64_t row = rows.begin; row < rows.end; row++) {
            any |= tile->visible[i][row];
            all &= tile->visible[i][row];
        }
        seen_by_all[i] = all;
        const int64_t first = tile->origin + (int64_t)i * LANE_KEYS;
        if (any)
            seen = hull(seen, (struct range){first + __builtin_ctz(any),
                                             first + LANE_KEYS - __builtin_clz(any)});
    }
    struct pass pass = {rows, round_out(seen, grain), false};
    for (int i = 0; i < lane_count; i++) {
        const int64_t first = tile->origin + (int64_t)i * LANE_KEYS;
        const uint64_t kept = bits_between(pass.keys.begin - first, pass.keys.end - first);
        pass.mixed |= ((uint32_t)kept & ~seen_by_all[i]) != 0;
    }
    return pass;
}

/* Says whether there is anything to compute. */
INLINE bool narrow_tile(struct tile *tile, struct pass pass) {
    tile->keys = pass.keys;
    tile->mixed = pass.mixed;
    return !is_empty(pass.keys);
}

/* Describes the tile at `origin`, and returns false if it is empty. Its keys begin and end on
 * multiples of `grain`, a power of two up to LANE_KEYS, and so may stick out of the live ones. */
NOINLINE bool classify_tile(const struct job *job, const struct row_set *set, int64_t origin,
                            int grain, struct tile *tile) {
    const bool skips = !job->method.computes_hidden;
    tile->origin = origin;
    tile->live = intersection(job->keys, (struct range){origin, origin + job->method.key_tile});
    tile->keys = round_out(tile->live, grain);
    tile->biased = false;

    const int reach = reach_coverage(job, set, tile->live);
    if (skips && !(reach & SOME_VISIBLE)) return false;
    const int blocks = block_coverage(job, set, tile->live);
    if (skips && !(blocks & SOME_VISIBLE)) return false;
    struct partial_rules rules = {.reach = reach & SOME_HIDDEN, .blocks = blocks & SOME_HIDDEN};
    tile->mixed = rules.reach || rules.blocks || !contains(tile->live, tile->keys);
    for (int i = 0; i < job->call->mask_count; i++) {
        const int coverage = mask_coverage(job, set, &job->call->masks[i], tile->live);
        if (skips && !(coverage & SOME_VISIBLE)) return false;
        rules.masks[i] = coverage & SOME_HIDDEN;
        tile->mixed |= rules.masks[i];
        tile->biased |= (coverage & SOME_BIAS) != 0;
    }
    if (!tile->mixed) return true;

    if (rules.blocks || job->call->mask_count)
        fill_bits(job, set, rules, tile);
    else /* the causal diagonal is worth a copy of its own */
        fill_bits(job, set, (struct partial_rules){.reach = true}, tile);
    return !skips || narrow_tile(tile, trim_tile(tile, (struct range){0, set->count}, grain));
}

#endif
