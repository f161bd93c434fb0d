/* A tile: some neighbouring keys, and which of them each row of a set sees. */
#ifndef LOWTRI_KERNELS_MASKS_TILE_H
#define LOWTRI_KERNELS_MASKS_TILE_H

#include "kernels/base/bits.h"
#include "kernels/masks/row_set.h"
#include "vec.h"

enum { LANE_KEYS = 32 }; /* the bits that one lane can hold */

struct tile {
    int64_t origin;    /* its first column; buffers and bits count keys from here */
    struct range keys; /* the columns to compute */
    struct range live; /* the columns that may be read */
    bool mixed;        /* some pair in `keys` is hidden */
    bool biased;
    /* For a mixed tile. Rows are the minor axis, as they are in a panel's lanes. */
    alignas(CACHE_LINE) uint32_t visible[MAX_KEY_TILE / LANE_KEYS][MAX_SET_ROWS];
};

/* The job's keys in the tile at `origin`. */
INLINE struct range live_keys_at(const struct job *job, int64_t origin) {
    return intersection(job->keys, (struct range){origin, origin + job->method.key_tile});
}

/* The keys to compute, counted from the origin. */
INLINE struct range keys_within(const struct tile *tile) {
    return (struct range){tile->keys.begin - tile->origin, tile->keys.end - tile->origin};
}

/* Widens some columns to multiples of `grain` from the origin. */
INLINE struct range whole_grains(const struct tile *tile, struct range columns, int grain) {
    const int64_t origin = tile->origin;
    const struct range keys =
        round_out((struct range){columns.begin - origin, columns.end - origin}, grain);
    return (struct range){origin + keys.begin, origin + keys.end};
}

/* How many of the keys to compute are real. */
INLINE int64_t live_key_count(const struct tile *tile, struct range keys) {
    return max64(0, length(intersection(keys, tile->live)));
}

INLINE bool is_visible(const struct tile *tile, int row, int64_t column) {
    const uint64_t key = (uint64_t)(column - tile->origin);
    return !tile->mixed || (tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS & 1);
}

/* What a row sees of the first MASK_WORD_KEYS. */
INLINE uint64_t first_word_of(const struct tile *tile, int row) {
    if (!tile->mixed)
        return bits_between(tile->keys.begin - tile->origin, tile->keys.end - tile->origin);
    return tile->visible[0][row] | (uint64_t)tile->visible[1][row] << LANE_KEYS;
}

/* `x` in the lanes of the rows from `first_row` on that see `key`, and `fill` in the others. */
INLINE vec keep_visible_rows(const struct tile *tile, int first_row, int64_t key, vec x, vec fill) {
    const vec_u32 bits = (vec_u32)vec_load(&tile->visible[(uint64_t)key / LANE_KEYS][first_row]);
    return vec_keep(x, bits, (vec_u32){0} + (1U << (uint64_t)key % LANE_KEYS), fill);
}

/* Describes the tile at `origin`, and returns false if it is empty. Its keys begin and end on
 * multiples of the algorithm's grain, and so may stick out of the live ones. */
bool classify_tile(const struct job *job, const struct row_set *set, int64_t origin,
                   struct tile *tile) PER_SIMD(classify_tile);

enum { LIST_SLACK = MAX_LANES }; /* the entries past its end that are written, and may be read */

/* Writes the columns of the job's keys that a row sees, and returns how many they are. It sets
 * `biased` if any has a bias. */
int64_t list_visible_keys(const struct job *job, const struct row *row, int32_t *columns,
                          bool *biased) PER_SIMD(list_visible_keys);

/* For two heads of one query. It sets `biased` likewise. */
bool see_same_keys(const struct job *job, const struct row *row, const struct row *other,
                   bool *biased) PER_SIMD(see_same_keys);

/* A summary is read by runs of one sequence's queries, which a pool does not have. */
INLINE bool is_scanned(const struct job *job, const struct dense_mask *mask) {
    return mask->summary.data && !job->sequence->is_pool;
}

/* Padding is a dense mask that is the same for every query. */
INLINE bool is_scanned_padding(const struct job *job, const struct dense_mask *mask) {
    return is_scanned(job, mask) && !mask->entries.token_stride;
}

/* Whether positions, segments, padding or the block mask show that no row of a job sees a tile. Its
 * rows are all within `reach` and `segments`. */
bool is_hidden_from_job(const struct job *job, struct reach reach, struct range segments,
                        int64_t origin) PER_SIMD(is_hidden_from_job);

/* Some rows of a set, and the keys of a tile to compute for them. */
struct subtile {
    struct range rows, keys;
    bool mixed;
};

/* On a diagonal, the halves of a set see different keys. This gives the halves if running them
 * apart saves enough to pay for a narrower register tile, else the whole, and returns how many. */
int split_tile(const struct job *job, const struct row_set *set, const struct tile *tile,
               struct subtile subtiles[2]) PER_SIMD(split_tile);

/* Makes the tile stand for one of its subtiles, and says whether that has any keys. */
INLINE bool select_subtile(struct tile *tile, struct subtile subtile) {
    tile->keys = subtile.keys;
    tile->mixed = subtile.mixed;
    return !is_empty(subtile.keys);
}

#endif
