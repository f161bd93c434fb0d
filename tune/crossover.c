#include "tune/crossover.h"

#include "dispatch/api/context.h"

enum { MOST_STEPS = 4 };
static const double SHARE_OF_SEARCH = 0.05; /* of its time, for each step */

static bool wins_at(const struct search *search, const struct tiling *winner, int64_t queries) {
    struct shape shape = search->shape;
    const struct problem own = lowtri_shape_problem(&shape);
    shape.queries = queries;
    const struct problem problem = lowtri_shape_problem(&shape);
    const struct tiling usual =
        lowtri_default_tiling(lowtri_context_chooser(search->context), &problem);
    /* Where the planner changes its mind, the entry no longer applies. */
    if (algorithm_for(&usual, &problem) != lowtri_fastest_algorithm(usual.kernels, &own))
        return false;

    struct workload workload;
    if (lowtri_workload_create(search->context, &shape, 1, &workload, NULL) != LOWTRI_OK)
        return false;
    struct trial trials[] = {{search->context, &workload, usual, false},
                             {search->context, &workload, *winner, false}};
    struct series series[2];
    const struct timing_budget budget = {.seconds = SHARE_OF_SEARCH * search->seconds};
    const int rounds = lowtri_time_trials(trials, series, 2, budget, search->should_stop);
    lowtri_workload_destroy(&workload);
    return rounds >= MIN_ROUNDS && !trials[0].has_failed && !trials[1].has_failed &&
           lowtri_speedup(series[0].seconds, series[1].seconds, rounds).median >= 1;
}

/* The furthest count of queries at which it still wins, in steps of about a third. */
static int64_t last_win(const struct search *search, const struct tiling *winner, int direction) {
    int64_t queries = search->shape.queries;
    for (int step = 0; step < MOST_STEPS; step++) {
        const int64_t next = queries + direction * max64(queries / 3, 1);
        if (next < 1 || next > search->shape.keys || !wins_at(search, winner, next)) break;
        queries = next;
    }
    return queries;
}

struct range lowtri_find_crossovers(const struct search *search, const struct tiling *winner) {
    const int64_t group = search->shape.heads / search->shape.kv_heads;
    const int64_t least = last_win(search, winner, -1), most = last_win(search, winner, 1);
    return (struct range){least * group, most * group + 1};
}
