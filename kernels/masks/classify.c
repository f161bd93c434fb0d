/* Whether a tile is empty, full or mixed: one mechanism for every rule and every algorithm.
 *
 * Each rule first gives its coverage of the whole tile, which is cheap. Only the rules that hide
 * part of the tile are then asked for bits, row by row, and the tile is trimmed to those. */
#include "kernels/base/bits.h"
#include "kernels/masks/dense.h"
#include "kernels/masks/indices.h"
#include "kernels/masks/tile.h"
#include "vec.h"

enum { LEAST_KEYS_SAVED_BY_SPLIT = 16 };

/* The rules that hide part of a tile. */
struct partial_rules {
    bool reach, segments, blocks, indices, dense[MAX_DENSE_MASKS];
};

/* ---- Coverage of a whole tile ---- */

INLINE struct range positions_in(const struct sequence *sequence, struct range keys) {
    if (!sequence->key_positions)
        return (struct range){keys.begin - sequence->key_origin, keys.end - sequence->key_origin};
    return span_of(sequence->key_positions, keys);
}

INLINE bool touches(struct reach reach, struct range positions) {
    return !is_empty(intersection(reach.near, positions)) ||
           !is_empty(intersection(reach.global, positions));
}

INLINE int reach_coverage(const struct job *job, const struct row_set *set, struct range keys) {
    const struct range positions = positions_in(job->sequence, keys);
    if (contains(set->by_all.near, positions) || contains(set->by_all.global, positions))
        return SOME_VISIBLE;
    return touches(set->by_any, positions) ? SOME_VISIBLE | SOME_HIDDEN : SOME_HIDDEN;
}

INLINE int segment_coverage(const struct sequence *sequence, struct range of_rows,
                            struct range keys) {
    if (!sequence->key_segments) return SOME_VISIBLE;
    const struct range of_keys = span_of(sequence->key_segments, keys);
    if (is_empty(intersection(of_rows, of_keys))) return SOME_HIDDEN;
    return length(hull(of_rows, of_keys)) == 1 ? SOME_VISIBLE : SOME_VISIBLE | SOME_HIDDEN;
}

/* ORs the bytes of one head's `grid` over the given rows and columns. Under `booleans`, each byte
 * is first turned into a coverage. */
INLINE int head_coverage(const struct job *job, const lowtri_tensor *grid, int64_t head,
                         struct range rows, struct range columns, bool booleans) {
    if (!grid->token_stride) rows.end = rows.begin + 1;
    int coverage = 0;
    for (int64_t column = columns.begin; column < columns.end; column++) {
        const char *entries =
            row_address(grid, job->sequence->index, head, 0) + column * grid->element_stride;
        for (int64_t row = rows.begin; row < rows.end; row++) {
            const int entry = (uint8_t)entries[row * grid->token_stride];
            coverage |= !booleans ? entry : entry ? SOME_VISIBLE : SOME_HIDDEN;
        }
    }
    return coverage;
}

/* The same over all the heads of a set. */
INLINE int grid_coverage(const struct job *job, const struct row_set *set,
                         const lowtri_tensor *grid, struct range rows, struct range columns,
                         bool booleans) {
    const int64_t head_count = grid->head_stride ? min64(job->query->group, set->count) : 1;
    int coverage = 0;
    for (int64_t i = 0; i < head_count; i++)
        coverage |= head_coverage(job, grid, set->rows[i].head, rows, columns, booleans);
    return coverage;
}

INLINE struct range blocks_of(struct range range, int64_t block_size) {
    return (struct range){range.begin / block_size, divide_up(range.end, block_size)};
}

INLINE int block_coverage(const struct job *job, const struct row_set *set, struct range keys) {
    const struct mask_view *mask = job->mask;
    if (!mask->blocks.data) return SOME_VISIBLE;
    return grid_coverage(job, set, &mask->blocks, blocks_of(queries_in(set), mask->block_rows),
                         blocks_of(keys, mask->block_keys), true);
}

INLINE int dense_coverage(const struct job *job, const struct row_set *set,
                          const struct dense_mask *mask, struct range keys) {
    if (!is_scanned(job, mask)) return SOME_VISIBLE | SOME_HIDDEN;
    const int both = grid_coverage(job, set, &mask->summary, queries_in(set),
                                   blocks_of(keys, MASK_WORD_KEYS), false);
    if (set->cuts == CUTS_NOTHING) return both;
    return both >> WITHOUT_SENTINELS | (set->cuts == CUTS_SOME ? both : 0);
}

/* Whether `grid` hides those rows and columns in all the heads of a job. */
INLINE bool hides_from_group(const struct job *job, const lowtri_tensor *grid, struct range rows,
                             struct range columns, bool booleans) {
    const int64_t group = job->query->group;
    int coverage = 0;
    for (int64_t i = 0; i < (grid->head_stride ? group : 1); i++)
        coverage |= head_coverage(job, grid, job->kv_head * group + i, rows, columns, booleans);
    return !(coverage & SOME_VISIBLE);
}

bool is_hidden_from_job(const struct job *job, struct reach reach, struct range segments,
                        int64_t origin) {
    const struct range keys = live_keys_at(job, origin);
    if (job->method.computes_hidden) return false;
    if (!touches(reach, positions_in(job->sequence, keys))) return true;
    if (!(segment_coverage(job->sequence, segments, keys) & SOME_VISIBLE)) return true;

    const struct mask_view *mask = job->mask;
    const struct range queries = blocks_of(job->rows, job->query->group);
    for (int i = 0; i < mask->dense_count; i++) {
        const struct dense_mask *dense = &mask->dense[i];
        if (is_scanned_padding(job, dense) &&
            hides_from_group(job, &dense->summary, queries, blocks_of(keys, MASK_WORD_KEYS), false))
            return true;
    }
    return mask->blocks.data &&
           hides_from_group(job, &mask->blocks, blocks_of(queries, mask->block_rows),
                            blocks_of(keys, mask->block_keys), true);
}

/* ---- One mask word of one row. Bit 0 is column `first`, and `keys` are its live columns. ---- */

INLINE uint64_t reach_bits(const struct sequence *sequence, struct reach reach, int64_t first,
                           struct range keys) {
    if (!sequence->key_positions) {
        const int64_t position = first - sequence->key_origin;
        const uint64_t near = bits_between(reach.near.begin - position, reach.near.end - position);
        if (is_empty(reach.global)) return near;
        return near | bits_between(reach.global.begin - position, reach.global.end - position);
    }
    char visible[MASK_WORD_KEYS] = {0};
    for (int64_t column = keys.begin; column < keys.end; column++) {
        const int64_t key = sequence->key_positions[column];
        visible[column - first] = (char)(((reach.near.begin <= key) & (key < reach.near.end)) |
                                         ((reach.global.begin <= key) & (key < reach.global.end)));
    }
    return nonzero_bytes(visible);
}

INLINE uint64_t segment_bits(const struct sequence *sequence, const struct row *row, int64_t first,
                             struct range keys) {
    const int32_t segment = sequence->q_segments[row->query];
    char visible[MASK_WORD_KEYS] = {0};
    for (int64_t column = keys.begin; column < keys.end; column++)
        visible[column - first] = (char)(sequence->key_segments[column] == segment);
    return nonzero_bytes(visible);
}

INLINE uint64_t block_bits(const struct job *job, const struct row *row, int64_t first,
                           struct range keys) {
    const struct mask_view *mask = job->mask;
    const char *entries =
        row_address(&mask->blocks, job->sequence->index, row->head, row->query / mask->block_rows);
    const int64_t size = mask->block_keys;
    const struct range blocks = blocks_of(keys, size);
    uint64_t bits = 0;
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        if (entries[block * mask->blocks.element_stride])
            bits |= bits_between(block * size - first, (block + 1) * size - first);
    }
    return bits;
}

INLINE uint64_t row_bits(const struct job *job, const struct row *row, struct partial_rules rules,
                         int64_t first, struct range keys, bool *biased) {
    uint64_t bits = bits_between(keys.begin - first, keys.end - first);
    if (bits && rules.reach) bits &= reach_bits(job->sequence, row->reach, first, keys);
    if (bits && rules.segments) bits &= segment_bits(job->sequence, row, first, keys);
    if (bits && rules.blocks) bits &= block_bits(job, row, first, keys);
    if (bits && rules.indices) bits &= index_bits(job, row, first, keys);
    UNROLLED for (int i = 0; i < MAX_DENSE_MASKS; i++) {
        if (!bits || !rules.dense[i]) continue;
        const struct dense_mask *mask = &job->mask->dense[i];
        const int64_t start = max64(first, 0); /* a tile may start before the first column */
        const struct mask_word word = read_mask_word(
            mask, row->cut, mask_address(job, &mask->entries, row), start, keys.end - start);
        TRACE(job->trace, mask_words, 1);
        bits &= word.visible << (start - first);
        *biased |= (bits & word.biased << (start - first)) != 0;
    }
    return bits;
}

/* ---- All the words of one row ---- */

/* A fixed number of them at a time, since a loop over just the set bits ends unpredictably. */
INLINE int32_t *append_columns(int32_t *columns, uint64_t bits, int64_t first) {
    enum { AT_ONCE = 8 };
    int32_t *end = columns + __builtin_popcountll(bits);
    for (; bits; columns += AT_ONCE) {
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            columns[i] = (int32_t)(first + __builtin_ctzll(bits | UINT64_C(1) << 63));
            bits &= bits - 1;
        }
    }
    return end;
}

INLINE struct range columns_for(const struct job *job, const struct row *row) {
    const struct range columns =
        columns_of(job->sequence, hull(row->reach.near, row->reach.global), job->keys);
    return is_empty(columns) ? (struct range){0} : columns;
}

INLINE struct partial_rules rules_over(const struct job *job, const struct row *row,
                                       struct range columns) {
    struct partial_rules rules = {
        .reach = !contains(row->reach.near, positions_in(job->sequence, columns)),
        .segments = job->sequence->key_segments != NULL,
        .blocks = job->mask->blocks.data != NULL,
        .indices = job->mask->indices.block_keys != 0};
    for (int i = 0; i < MAX_DENSE_MASKS; i++) rules.dense[i] = i < job->mask->dense_count;
    return rules;
}

/* The usual top-k mask is all that there is to ask. */
INLINE bool is_one_plain_mask(const struct job *job, struct partial_rules rules) {
    const lowtri_tensor *entries = &job->mask->dense->entries;
    return !rules.reach && !rules.segments && !rules.blocks && !rules.indices &&
           job->mask->dense_count == 1 && entries->type == LOWTRI_BOOL &&
           has_contiguous_rows(entries);
}

int64_t list_visible_keys(const struct job *job, const struct row *row, int32_t *columns,
                          bool *biased) {
    const struct range all = columns_for(job, row);
    const struct partial_rules rules = rules_over(job, row, all);
    int32_t *end = columns;
    int64_t first = all.begin;
    if (is_one_plain_mask(job, rules)) {
        const char *entries = mask_address(job, &job->mask->dense->entries, row);
        const uint64_t flip = job->mask->dense->true_hides ? UINT64_MAX : 0;
        for (; first + MASK_WORD_KEYS <= all.end; first += MASK_WORD_KEYS)
            end = append_columns(end, nonzero_bytes(entries + first) ^ flip, first);
    }
    for (; first < all.end; first += MASK_WORD_KEYS) {
        const struct range keys = intersection(all, (struct range){first, first + MASK_WORD_KEYS});
        end = append_columns(end, row_bits(job, row, rules, first, keys, biased), first);
    }
    memset(end, 0, LIST_SLACK * sizeof *end);
    return end - columns;
}

bool see_same_keys(const struct job *job, const struct row *row, const struct row *other,
                   bool *biased) {
    const struct range all = columns_for(job, row);
    const struct partial_rules rules = rules_over(job, row, all);
    for (int64_t first = round_down(all.begin, MASK_WORD_KEYS); first < all.end;
         first += MASK_WORD_KEYS) {
        const struct range keys = intersection(all, (struct range){first, first + MASK_WORD_KEYS});
        if (row_bits(job, row, rules, first, keys, biased) !=
            row_bits(job, other, rules, first, keys, biased))
            return false;
    }
    return true;
}

/* ---- The verdict ---- */

INLINE bool varies_by_head(const struct mask_view *mask, struct partial_rules rules) {
    bool varies = (rules.blocks && mask->blocks.head_stride) ||
                  (rules.indices && mask->indices.bits.head_stride);
    for (int i = 0; i < MAX_DENSE_MASKS; i++)
        varies |= rules.dense[i] && mask->dense[i].entries.head_stride;
    return varies;
}

INLINE bool varies_by_query(const struct mask_view *mask, struct partial_rules rules) {
    bool varies = rules.reach || rules.segments || rules.blocks || rules.indices;
    for (int i = 0; i < MAX_DENSE_MASKS; i++)
        varies |= rules.dense[i] && mask->dense[i].entries.token_stride;
    return varies;
}

INLINE void fill_bits(const struct job *job, const struct row_set *set, struct partial_rules rules,
                      struct tile *tile) {
    const bool by_head = varies_by_head(job->mask, rules);
    const bool by_query = job->sequence->is_pool || varies_by_query(job->mask, rules);
    for (int64_t first = tile->origin; first < tile->live.end; first += MASK_WORD_KEYS) {
        const struct range keys =
            intersection(tile->live, (struct range){first, first + MASK_WORD_KEYS});
        uint32_t(*halves)[MAX_SET_ROWS] = &tile->visible[(first - tile->origin) / LANE_KEYS];
        uint64_t bits = 0;
        for (int i = 0; i < round_up(set->count, LANES); i++) {
            const struct row *row = &set->rows[i];
            if (i >= set->count)
                bits = 0;
            else if (i == 0 || by_head || (by_query && row->query != row[-1].query) ||
                     row->cut != row[-1].cut)
                bits = row_bits(job, row, rules, first, keys, &tile->biased);
            halves[0][i] = (uint32_t)bits;
            halves[1][i] = (uint32_t)(bits >> LANE_KEYS);
        }
    }
}

/* As in decode, where the heads of one query share a mask that no scan has summarised. */
INLINE bool see_alike(const struct job *job, const struct row_set *set,
                      struct partial_rules rules) {
    return length(queries_in(set)) == 1 && set->cuts == CUTS_NOTHING &&
           !varies_by_head(job->mask, rules);
}

/* Gives every row the bits of the first, and returns their coverage. */
INLINE int fill_bits_alike(const struct job *job, const struct row_set *set,
                           struct partial_rules rules, struct tile *tile) {
    int coverage = contains(tile->live, tile->keys) ? 0 : SOME_HIDDEN;
    for (int64_t first = tile->origin; first < tile->live.end; first += MASK_WORD_KEYS) {
        const struct range keys =
            intersection(tile->live, (struct range){first, first + MASK_WORD_KEYS});
        const uint64_t bits = row_bits(job, set->rows, rules, first, keys, &tile->biased);
        if (bits) coverage |= SOME_VISIBLE;
        if (bits != bits_between(keys.begin - first, keys.end - first)) coverage |= SOME_HIDDEN;
        uint32_t(*halves)[MAX_SET_ROWS] = &tile->visible[(first - tile->origin) / LANE_KEYS];
        for (int i = 0; i < set->count; i += LANES) {
            const vec_u32 is_row = (vec_u32)((vec_i32)vec_lane_numbers() < set->count - i);
            vec_store(&halves[0][i], (vec)(is_row & (uint32_t)bits));
            vec_store(&halves[1][i], (vec)(is_row & (uint32_t)(bits >> LANE_KEYS)));
        }
    }
    return coverage;
}

/* The keys of a mixed tile that some of `rows` see, in steps of `grain`. The subtile is mixed only
 * if one of those rows misses one of those keys. */
static struct subtile trim_tile(const struct tile *tile, struct range rows, int grain) {
    const int lane_count = (int)divide_up(tile->live.end - tile->origin, LANE_KEYS);
    uint32_t seen_by_all[MAX_KEY_TILE / LANE_KEYS];
    struct range seen = {tile->origin, tile->origin};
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
    struct subtile subtile = {rows, whole_grains(tile, seen, grain), false};
    for (int i = 0; i < lane_count; i++) {
        const int64_t first = tile->origin + (int64_t)i * LANE_KEYS;
        const uint64_t kept = bits_between(subtile.keys.begin - first, subtile.keys.end - first);
        subtile.mixed |= ((uint32_t)kept & ~seen_by_all[i]) != 0;
    }
    return subtile;
}

bool classify_tile(const struct job *job, const struct row_set *set, int64_t origin,
                   struct tile *tile) {
    const bool skips = !job->method.computes_hidden;
    const int grain = job->method.algorithm->key_grain;
    tile->origin = origin;
    tile->live = live_keys_at(job, origin);
    tile->keys = whole_grains(tile, tile->live, grain);
    tile->biased = job->mask->is_biased;
    TRACE(job->trace, classified_tiles, 1);

    const int reach = reach_coverage(job, set, tile->live);
    if (skips && !(reach & SOME_VISIBLE)) return false;
    const int segments = segment_coverage(job->sequence, set->segments, tile->live);
    if (skips && !(segments & SOME_VISIBLE)) return false;
    const int blocks = block_coverage(job, set, tile->live);
    if (skips && !(blocks & SOME_VISIBLE)) return false;
    struct partial_rules rules = {.reach = reach & SOME_HIDDEN,
                                  .segments = segments & SOME_HIDDEN,
                                  .blocks = blocks & SOME_HIDDEN,
                                  .indices = job->mask->indices.block_keys != 0};
    tile->mixed = rules.reach || rules.segments || rules.blocks || rules.indices ||
                  !contains(tile->live, tile->keys);
    for (int i = 0; i < job->mask->dense_count; i++) {
        const int coverage = dense_coverage(job, set, &job->mask->dense[i], tile->live);
        if (skips && !(coverage & SOME_VISIBLE)) return false;
        rules.dense[i] = coverage & SOME_HIDDEN;
        tile->mixed |= rules.dense[i];
        tile->biased |= (coverage & SOME_BIAS) != 0;
    }
    if (!tile->mixed) return true;

    if (skips && see_alike(job, set, rules)) {
        const int coverage = fill_bits_alike(job, set, rules, tile);
        tile->mixed = coverage & SOME_HIDDEN;
        if (coverage != (SOME_VISIBLE | SOME_HIDDEN)) return coverage & SOME_VISIBLE;
    } else if (rules.segments || rules.blocks || rules.indices || job->mask->dense_count) {
        fill_bits(job, set, rules, tile);
    } else { /* the causal diagonal is worth a copy of its own */
        fill_bits(job, set, (struct partial_rules){.reach = true}, tile);
    }
    return !skips || select_subtile(tile, trim_tile(tile, (struct range){0, set->count}, grain));
}

int split_tile(const struct job *job, const struct row_set *set, const struct tile *tile,
               struct subtile subtiles[2]) {
    const int half = job->method.algorithm->half_set_rows, grain = job->method.algorithm->key_grain;
    if (tile->mixed && half && set->count > half && !job->method.computes_hidden) {
        subtiles[0] = trim_tile(tile, (struct range){0, half}, grain);
        subtiles[1] = trim_tile(tile, (struct range){half, set->count}, grain);
        const int64_t saved =
            2 * length(tile->keys) - length(subtiles[0].keys) - length(subtiles[1].keys);
        if (saved >= LEAST_KEYS_SAVED_BY_SPLIT) return 2;
    }
    subtiles[0] = (struct subtile){{0, set->count}, tile->keys, tile->mixed};
    return 1;
}
