/* The space that the tuner searches, one axis at a time. */
#ifndef LOWTRI_TUNE_CANDIDATES_H
#define LOWTRI_TUNE_CANDIDATES_H

#include "dispatch/profile/tiling.h"

/* In the order of the search: the best value of each depends mostly on those before it. */
enum axis {
    AXIS_ALGORITHM,
    AXIS_ENGINE,
    AXIS_KERNELS,
    AXIS_KEY_TILE,
    AXIS_QUERY_TILE,
    AXIS_KEY_PARTS,
    AXIS_JOB_HEADS,
    AXIS_PREFETCH,
    AXIS_VARIANTS, /* one for each row of their table */
    AXIS_THREADS =
        AXIS_VARIANTS + VARIANT_COUNT, /* this and the next are of the context's own pool */
    AXIS_PLACEMENT,
    AXIS_COUNT,
};

enum { MAX_CANDIDATES = 9 };

struct candidates {
    struct tiling tilings[MAX_CANDIDATES];
    int count;
};

/* `current` first, then the tilings that differ from it along `axis` in a way that could matter. */
struct candidates lowtri_candidates(const lowtri_context *context, const struct problem *problem,
                                    const struct tiling *current, enum axis axis);

/* Whether a change along the axis overrules the planner, which knows more lengths than one. */
static inline bool overrules_planner(enum axis axis) {
    return axis == AXIS_ALGORITHM || axis == AXIS_ENGINE || axis == AXIS_KEY_PARTS ||
           axis == AXIS_JOB_HEADS;
}

bool lowtri_is_same_tiling(const struct tiling *a, const struct tiling *b);

#endif
