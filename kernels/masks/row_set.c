#include "kernels/masks/row_set.h"

#include <math.h>

void describe_rows(const struct job *job, struct range rows, struct row_set *set) {
    const int64_t group = job->query->group;
    const struct range everything = {-FAR_AWAY, FAR_AWAY};
    set->first = rows.begin;
    set->count = (int)length(rows);
    struct reach by_any = {0}, by_all = {everything, everything};

    int64_t query = rows.begin / group, member = rows.begin % group;
    for (int i = 0; i < set->count; query++, member = 0) {
        const int64_t position = query_position(job->sequence, query);
        const struct reach reach = reach_of(&job->mask->rules, job->sequence, position);
        by_any = reach_hull(by_any, reach);
        by_all.near = intersection(by_all.near, reach.near);
        by_all.global = intersection(by_all.global, reach.global);
        for (; member < group && i < set->count; member++)
            set->rows[i++] =
                (struct row){job->kv_head * group + member, query, position, reach, -INFINITY};
    }
    set->cuts = CUTS_NOTHING;
    set->by_any = by_any;
    set->by_all = by_all;
    set->segments = segments_of_rows(job, rows);
}
