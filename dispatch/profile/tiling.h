/* The choices that decide how fast a sequence runs, and that a profile records. */
#ifndef LOWTRI_DISPATCH_PROFILE_TILING_H
#define LOWTRI_DISPATCH_PROFILE_TILING_H

#include "dispatch/machine/placement.h"
#include "dispatch/profile/crossovers.h"

enum {
    MAX_SPLIT_QUERIES = 64, /* with more, the rows give enough tasks, and keys are not split */
    MAX_KEY_PARTS = 32,
};

/* `kernels`, `key_tile`, the algorithm, the engine and `key_parts` change rounding. */
struct tiling {
    const struct kernel_set *kernels;
    /* For an algorithm without sizes of its own: the most folded rows in a job, which share each
     * packed key tile, and the keys in that tile. */
    int32_t query_tile, key_tile;
    bool prefetch;
    struct variants variants; /* of the stream */
    int32_t threads;          /* the most that the context's pool should use; zero is no limit */
    enum placement placement;

    /* These overrule the planner's own choices. */
    bool overrules_algorithm; /* with the next, in place of the fastest */
    enum algorithm_id algorithm;
    bool overrules_engine; /* with the last one, up to the next, that is allowed and offered */
    enum engine_id engine;
    int32_t key_parts; /* that few queries' keys are split into, unless zero */
    int32_t job_heads; /* KV heads in a job, unless zero */

    /* No profile holds these. */
    bool computes_hidden; /* the report's baseline: compute every tile, then mask */
    int32_t entry;        /* the profile entry that it came from, counted from 1, or zero */
};

static inline const struct algorithm *algorithm_for(const struct tiling *tiling,
                                                    const struct problem *problem) {
    return tiling->overrules_algorithm ? tiling->kernels->algorithms[tiling->algorithm]
                                       : lowtri_fastest_algorithm(tiling->kernels, problem);
}

#endif
