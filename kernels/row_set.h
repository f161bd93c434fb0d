/* Rows that a kernel computes together, with what the structured rules say of them all. */
#ifndef LOWTRI_KERNELS_ROW_SET_H
#define LOWTRI_KERNELS_ROW_SET_H

#include "kernels/contract/reach.h"
#include "vec.h"

/* lowtri_decodes adds rows past DECODE_ROWS only while they fill under three vectors. */
enum { MAX_SET_ROWS = 4 * LANES };
_Static_assert((int)DECODE_ROWS <= MAX_SET_ROWS && (int)PANEL_ROWS <= MAX_SET_ROWS,
               "a set is too small");

struct row {
    int64_t head, query, position;
    struct reach reach;
};

struct row_set {
    int64_t first; /* as a folded row */
    int count;
    struct reach by_any, by_all;
    struct row rows[MAX_SET_ROWS];
};

NOINLINE void describe_rows(const struct job *job, struct range rows, struct row_set *set) {
    const int64_t group = job->call->group;
    const struct range everything = {-FAR_AWAY, FAR_AWAY};
    set->first = rows.begin;
    set->count = (int)length(rows);
    struct reach by_any = {0}, by_all = {everything, everything};

    int64_t query = rows.begin / group, member = rows.begin % group;
    for (int i = 0; i < set->count; query++, member = 0) {
        const int64_t position = query_position(job->sequence, query);
        const struct reach reach = reach_of(&job->call->args, job->sequence, position);
        by_any = reach_hull(by_any, reach);
        by_all.near = intersection(by_all.near, reach.near);
        by_all.global = intersection(by_all.global, reach.global);
        for (; member < group && i < set->count; member++)
            set->rows[i++] = (struct row){job->kv_head * group + member, query, position, reach};
    }
    set->by_any = by_any;
    set->by_all = by_all;
}

INLINE const char *query_address(const struct job *job, const struct row *row) {
    return row_address(&job->call->args.q, job->sequence->index, row->head,
                       job->sequence->first_query + row->query);
}

INLINE const char *mask_address(const struct job *job, const lowtri_tensor *mask,
                                const struct row *row) {
    return row_address(mask, job->sequence->index, row->head, row->query);
}

#endif
