#include "dispatch/record/summary.h"

#include <stdlib.h>
#include <string.h>

#include "dispatch/profile/octaves.h"
#include "kernels/contract/range.h"

static void add_to(int64_t *total, int64_t more) {
    *total = min64(*total + more, MAX_TOTAL);
}

static bool belong_together(const struct call_tally *a, const struct call_tally *b) {
    return octaves(a->keys) == octaves(b->keys) && octaves(a->queries) == octaves(b->queries) &&
           memcmp(&a->kind, &b->kind, sizeof a->kind) == 0;
}

static void merge(struct call_tally *tally, const struct call_tally *more) {
    if ((int64_t)more->queries * more->keys > (int64_t)tally->queries * tally->keys) {
        tally->batch = more->batch;
        tally->queries = more->queries;
        tally->keys = more->keys;
    }
    add_to(&tally->sequences, more->sequences);
    add_to(&tally->pairs, more->pairs);
    add_to(&tally->nanoseconds, more->nanoseconds);
    add_to(&tally->tuned_nanoseconds, more->tuned_nanoseconds);
}

void lowtri_add_tally(struct call_summary *summary, const struct call_tally *tally) {
    struct call_tally *cheapest = summary->tallies;
    for (int i = 0; i < summary->count; i++) {
        struct call_tally *listed = &summary->tallies[i];
        if (belong_together(listed, tally)) {
            merge(listed, tally);
            return;
        }
        if (listed->nanoseconds < cheapest->nanoseconds) cheapest = listed;
    }
    if (summary->count < MAX_TALLIES) {
        summary->tallies[summary->count++] = *tally;
        return;
    }
    add_to(&summary->unlisted_nanoseconds, min64(cheapest->nanoseconds, tally->nanoseconds));
    if (tally->nanoseconds > cheapest->nanoseconds) *cheapest = *tally;
}

void lowtri_add_summary(struct call_summary *summary, const struct call_summary *more) {
    add_to(&summary->call_count, more->call_count);
    add_to(&summary->unlisted_nanoseconds, more->unlisted_nanoseconds);
    for (int i = 0; i < more->count; i++) lowtri_add_tally(summary, &more->tallies[i]);
}

static int costlier_first(const void *first, const void *second) {
    const struct call_tally *a = first, *b = second;
    return (a->nanoseconds < b->nanoseconds) - (a->nanoseconds > b->nanoseconds);
}

void lowtri_sort_costliest_first(struct call_summary *summary) {
    qsort(summary->tallies, (size_t)summary->count, sizeof *summary->tallies, costlier_first);
}
