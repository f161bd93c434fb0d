/* Which weights dropout keeps: a hash of the seed and the pair's coordinates, so every pass, tier
 * and thread count agrees, and nothing is stored. The lanes may run along rows or along keys. */
#ifndef LOWTRI_KERNELS_SOFTMAX_DROPOUT_H
#define LOWTRI_KERNELS_SOFTMAX_DROPOUT_H

#include "kernels/masks/row_set.h"
#include "vec.h"

/* The golden ratio, and the multipliers of MurmurHash3's finaliser. */
#define HASH_STEP 0x9e3779b9U
#define HASH_FIRST 0x85ebca6bU
#define HASH_SECOND 0xc2b2ae35U

/* With 64 bits to a row, no two rows of a call are likely to share their pattern. */
struct row_dice {
    vec_u32 start, twist;
    int32_t threshold;
};

INLINE bool has_dropout(const struct job *job) {
    return job->score->dropout.threshold != 0;
}

INLINE vec_u32 absorb(vec_u32 hash, vec_u32 word) {
    hash += (word + 1) * HASH_STEP;
    hash = (hash ^ hash >> 16) * HASH_FIRST;
    hash = (hash ^ hash >> 13) * HASH_SECOND;
    return hash ^ hash >> 16;
}

INLINE struct row_dice dice_for(const struct job *job, vec_u32 heads, vec_u32 queries) {
    const struct dropout *dropout = &job->score->dropout;
    const vec_u32 none = {0}, sequence = none + (uint32_t)job->sequence->index;
    const vec_u32 low = none + (uint32_t)dropout->seed,
                  high = none + (uint32_t)(dropout->seed >> 32);
    return (struct row_dice){absorb(absorb(absorb(absorb(low, high), sequence), heads), queries),
                             absorb(absorb(absorb(absorb(~high, low), queries), heads), sequence),
                             dropout->threshold};
}

/* One row in every lane. */
INLINE struct row_dice dice_of_row(const struct job *job, const struct row *row) {
    return dice_for(job, (vec_u32){0} + (uint32_t)row->head, (vec_u32){0} + (uint32_t)row->query);
}

/* A vector of a set's rows. */
INLINE struct row_dice dice_of_lanes(const struct job *job, const struct row_set *set,
                                     int first_row) {
    uint32_t heads[LANES] = {0}, queries[LANES] = {0};
    for (int i = 0; i < LANES && first_row + i < set->count; i++) {
        heads[i] = (uint32_t)set->rows[first_row + i].head;
        queries[i] = (uint32_t)set->rows[first_row + i].query;
    }
    return dice_for(job, (vec_u32)vec_load(heads), (vec_u32)vec_load(queries));
}

/* All ones in the lanes whose weight stays. */
INLINE vec_i32 is_kept(struct row_dice dice, vec_u32 columns) {
    vec_u32 hash = dice.start + columns * HASH_STEP;
    hash = (hash ^ hash >> 16) * HASH_FIRST;
    hash = ((hash ^ hash >> 13) + dice.twist) * HASH_SECOND;
    hash = (hash ^ hash >> 16) * HASH_FIRST;
    return (vec_i32)(hash >> (32 - DROPOUT_BITS)) >= dice.threshold;
}

INLINE vec if_kept(vec_i32 kept, vec x) {
    return (vec)((vec_i32)x & kept);
}

#endif
