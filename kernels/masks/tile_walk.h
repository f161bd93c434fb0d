/* The one way through a job's tiles, for every algorithm and for counting. It jumps over those that
 * are out of reach, which keeps a window's cost linear in the length. */
#ifndef LOWTRI_KERNELS_MASKS_TILE_WALK_H
#define LOWTRI_KERNELS_MASKS_TILE_WALK_H

#include "kernels/masks/tile.h"

struct tile_walk {
    const struct job *job;
    struct reach reach;
    struct range segments;
    int64_t origin, next_origin; /* the latter is past the job's keys at the last tile */
};

/* The origin of the first tile from `column` on that `reach` touches, or past the job's keys. */
INLINE int64_t first_origin_from(const struct job *job, struct reach reach, int64_t column) {
    const struct range rest = {max64(column, job->keys.begin), job->keys.end};
    const struct range next = job->method.computes_hidden
                                  ? rest
                                  : hull(columns_of(job->sequence, reach.near, rest),
                                         columns_of(job->sequence, reach.global, rest));
    if (is_empty(next)) return job->keys.end;
    const int64_t first = job->method.tile_origin;
    return first + round_down(next.begin - first, job->method.key_tile);
}

/* Given positions, segments, padding and block masks leave no range to jump to, so they are asked
 * about each tile: once for the whole job, and not for each of its sets. */
INLINE int64_t next_origin_from(const struct tile_walk *walk, int64_t column) {
    const struct job *job = walk->job;
    const struct mask_view *mask = job->mask;
    bool asks = job->sequence->key_positions || job->sequence->key_segments || mask->blocks.data;
    for (int i = 0; i < mask->dense_count; i++) asks |= is_scanned_padding(job, &mask->dense[i]);
    int64_t origin = first_origin_from(job, walk->reach, column);
    while (asks && origin < job->keys.end &&
           is_hidden_from_job(job, walk->reach, walk->segments, origin))
        origin = first_origin_from(job, walk->reach, origin + job->method.key_tile);
    return origin;
}

/* Stands before the first tile. */
INLINE struct tile_walk walk_tiles(const struct job *job, struct reach reach) {
    struct tile_walk walk = {job, reach, .segments = segments_of_rows(job, job->rows)};
    walk.next_origin = next_origin_from(&walk, 0);
    return walk;
}

/* Steps to the next tile within reach, for a caller that has several sets to classify it for. */
INLINE bool next_tile(struct tile_walk *walk) {
    const struct job *job = walk->job;
    if (walk->next_origin >= job->keys.end) return false;
    walk->origin = walk->next_origin;
    walk->next_origin = next_origin_from(walk, walk->origin + job->method.key_tile);
    return true;
}

/* Steps to the next tile that some row of `set` sees, and describes it. */
INLINE bool next_visible_tile(struct tile_walk *walk, const struct row_set *set,
                              struct tile *tile) {
    while (next_tile(walk)) {
        if (classify_tile(walk->job, set, walk->origin, tile)) return true;
    }
    return false;
}

INLINE bool is_last_tile_for(const struct tile_walk *walk, const struct row_set *set) {
    return first_origin_from(walk->job, set->by_any, walk->next_origin) >= walk->job->keys.end;
}

#endif
