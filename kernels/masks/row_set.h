/* Rows that a kernel computes together, with what the position rules say of them all. */
#ifndef LOWTRI_KERNELS_MASKS_ROW_SET_H
#define LOWTRI_KERNELS_MASKS_ROW_SET_H

#include "kernels/base/linkage.h"
#include "kernels/contract/job.h"
#include "kernels/contract/reach.h"
#include "sizes.h"

enum { MAX_SET_ROWS = 4 * LANES };

struct row {
    int64_t head, query, position;
    struct reach reach;
    float cut; /* a key whose bias is at most this is weightless, and so hidden */
};

enum set_cuts { CUTS_NOTHING, CUTS_SOME, CUTS_EVERY_SENTINEL };

struct row_set {
    int64_t first; /* as a folded row */
    int count;
    struct reach by_any, by_all;
    struct range segments; /* from the lowest to the highest, if there are any */
    enum set_cuts cuts;
    struct row rows[MAX_SET_ROWS];
};

/* From the lowest to the highest of some entries of an array. */
INLINE struct range span_of(const int32_t *values, struct range indices) {
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int64_t i = indices.begin; i < indices.end; i++) {
        lowest = values[i] < lowest ? values[i] : lowest;
        highest = values[i] > highest ? values[i] : highest;
    }
    return (struct range){lowest, (int64_t)highest + 1};
}

INLINE struct range queries_in(const struct row_set *set) {
    return (struct range){set->rows[0].query, set->rows[set->count - 1].query + 1};
}

INLINE struct range segments_of_rows(const struct job *job, struct range rows) {
    if (!job->sequence->q_segments) return (struct range){0};
    const int64_t group = job->query->group;
    return span_of(job->sequence->q_segments,
                   (struct range){rows.begin / group, divide_up(rows.end, group)});
}

/* Set number `index` of a job whose sets have `set_rows` rows. */
INLINE struct range rows_of_set(const struct job *job, int64_t index, int set_rows) {
    const int64_t first = job->rows.begin + index * set_rows;
    return (struct range){first, min64(first + set_rows, job->rows.end)};
}

void describe_rows(const struct job *job, struct range rows, struct row_set *set)
    PER_SIMD(describe_rows);

INLINE void move_to_next_kv_head(const struct job *job, struct row_set *set) {
    for (int i = 0; i < set->count; i++) set->rows[i].head += job->query->group;
}

/* In a tensor with the axes of Q. */
INLINE char *address_in(const struct job *job, const struct matrix *matrix, const struct row *row) {
    const struct query_place place = place_of(job->sequence, row->query);
    return row_address(&matrix->tensor, place.sequence, row->head, place.token);
}

INLINE const char *query_address(const struct job *job, const struct row *row) {
    return address_in(job, &job->query->q, row);
}

INLINE char *output_address(const struct job *job, const struct row *row) {
    return address_in(job, &job->output->out, row);
}

INLINE const char *mask_address(const struct job *job, const lowtri_tensor *mask,
                                const struct row *row) {
    const struct query_place place = place_of(job->sequence, row->query);
    return row_address(mask, place.sequence, row->head, place.query);
}

#endif
