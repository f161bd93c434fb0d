#include "tune/candidates.h"

#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/machine/tiers.h"
#include "kernels/contract/range.h"

enum {
    MOST_TRIED_COUNT = 16, /* of parts, or of heads in a job */
    LEAST_PART_KEYS = 128,
    SHORT_HEAD_PAIRS = 256 * 256, /* a longer head is a job's worth by itself */
};

bool lowtri_is_same_tiling(const struct tiling *a, const struct tiling *b) {
    return a->kernels == b->kernels && a->query_tile == b->query_tile &&
           a->key_tile == b->key_tile && a->prefetch == b->prefetch && a->threads == b->threads &&
           a->placement == b->placement && a->overrules_algorithm == b->overrules_algorithm &&
           (!a->overrules_algorithm || a->algorithm == b->algorithm) &&
           a->overrules_engine == b->overrules_engine &&
           (!a->overrules_engine || a->engine == b->engine) && a->key_parts == b->key_parts &&
           a->job_heads == b->job_heads &&
           memcmp(&a->variants, &b->variants, sizeof a->variants) == 0;
}

static void offer(struct candidates *candidates, const struct tiling *tiling) {
    if (candidates->count == MAX_CANDIDATES) return;
    for (int i = 0; i < candidates->count; i++) {
        if (lowtri_is_same_tiling(tiling, &candidates->tilings[i])) return;
    }
    candidates->tilings[candidates->count++] = *tiling;
}

/* The planner's own, and any other that could be near it. What was tuned for one is undone. */
static void vary_algorithm(struct candidates *candidates, const struct problem *problem) {
    static const int64_t most_rows[ALGORITHM_COUNT] = {
        [ALGORITHM_DECODE] = 48, [ALGORITHM_FEW_ROWS] = 192, [ALGORITHM_PREFILL] = INT64_MAX};
    static const int64_t least_rows[ALGORITHM_COUNT] = {
        [ALGORITHM_FEW_ROWS] = 2, [ALGORITHM_PREFILL] = 4};
    struct tiling tiling = candidates->tilings[0];
    const enum algorithm_id current = algorithm_for(&tiling, problem)->id;
    const enum algorithm_id usual = lowtri_fastest_algorithm(tiling.kernels, problem)->id;
    const int64_t rows = folded_rows(problem);
    tiling.overrules_engine = false;
    tiling.key_parts = tiling.job_heads = 0;
    for (enum algorithm_id id = 0; id < ALGORITHM_COUNT; id++) {
        tiling.overrules_algorithm = id != usual;
        tiling.algorithm = id;
        if (id != current && (id == usual || (least_rows[id] <= rows && rows <= most_rows[id])))
            offer(candidates, &tiling);
    }
}

/* The chooser never goes beyond the precision, so an engine that it turns down is not offered. */
static void vary_engine(struct candidates *candidates, const struct chooser *chooser,
                        const struct problem *problem) {
    struct tiling tiling = candidates->tilings[0];
    const struct algorithm *algorithm = algorithm_for(&tiling, problem);
    const enum engine_id current = lowtri_choose_engine(chooser, &tiling, algorithm, problem);
    tiling.overrules_engine = false;
    const enum engine_id usual = lowtri_choose_engine(chooser, &tiling, algorithm, problem);
    for (enum engine_id engine = 0; engine < ENGINE_COUNT; engine++) {
        tiling.overrules_engine = engine != usual;
        tiling.engine = engine;
        if (engine != current &&
            lowtri_choose_engine(chooser, &tiling, algorithm, problem) == engine)
            offer(candidates, &tiling);
    }
}

/* The planner's own choice, then 1, 2, 4 and so on, and the most. */
static void vary_count(struct candidates *candidates, struct tiling *tiling, int32_t *count,
                       int64_t most) {
    *count = 0;
    offer(candidates, tiling);
    for (int64_t doubled = 1; most > 1 && doubled < 2 * most; doubled *= 2) {
        *count = (int32_t)min64(doubled, most);
        offer(candidates, tiling);
    }
}

/* The portable kernels, which come last, never win. In f32, tiers with the same vectors are the
 * same. */
static void vary_kernels(struct candidates *candidates, const struct problem *problem) {
    const struct kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    struct tiling tiling = candidates->tilings[0];
    const int current_lanes = tiling.kernels->lanes;
    int previous_lanes = 0;
    for (int i = 0; i < count - 1; i++) {
        const int lanes = usable[i]->lanes;
        const bool repeats = lanes == previous_lanes || lanes == current_lanes;
        previous_lanes = lanes;
        tiling.kernels = usable[i];
        if (problem->allows_bf16_dot || problem->allows_int16_dot || !repeats)
            offer(candidates, &tiling);
    }
}

/* Stops at the first tile that covers `extent`, since all larger ones behave alike. */
static void vary_tile(struct candidates *candidates, struct tiling *tiling, int32_t *tile,
                      int32_t most, int64_t extent) {
    static const int32_t sizes[] = {64, 128, 192, 256, 384, 512, 1024};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i] <= most; i++) {
        const bool covers = sizes[i] >= extent;
        *tile = sizes[i];
        offer(candidates, tiling);
        if (covers) return;
    }
}

/* Panels have register tiles and slices of their own, and a limit that the rows do not reach is no
 * change. */
static void vary_variant(struct candidates *candidates, const struct chooser *chooser,
                         const struct problem *problem, enum variant variant) {
    struct tiling tiling = candidates->tilings[0];
    const struct algorithm *algorithm = algorithm_for(&tiling, problem);
    const bool uses_panel =
        algorithm->id != ALGORITHM_DECODE ||
        lowtri_choose_engine(chooser, &tiling, algorithm, problem) != ENGINE_F32;
    if (uses_panel && (variant == VARIANT_REGISTER_ROWS || variant == VARIANT_SLICE_KIB)) return;
    const int current = value_of(tiling.variants, variant);
    for (int pick = 0; pick < value_count(variant); pick++) {
        tiling.variants.picks[variant] = (uint8_t)pick;
        if (variant != VARIANT_REGISTER_ROWS ||
            min64(value_of(tiling.variants, variant), current) < folded_rows(problem))
            offer(candidates, &tiling);
    }
}

/* No limit, then three quarters of the pool, a half, a quarter and so on. */
static void vary_threads(struct candidates *candidates, int pool_threads) {
    static const int sixteenths[] = {0, 12, 8, 4, 2, 1};
    struct tiling tiling = candidates->tilings[0];
    for (size_t i = 0; i < sizeof sixteenths / sizeof *sixteenths; i++) {
        tiling.threads = pool_threads * sixteenths[i] / 16;
        offer(candidates, &tiling);
    }
}

struct candidates lowtri_candidates(const lowtri_context *context, const struct problem *problem,
                                    const struct tiling *current, enum axis axis) {
    struct candidates candidates = {0};
    offer(&candidates, current);
    struct tiling tiling = *current;
    const struct algorithm *algorithm = algorithm_for(current, problem);
    const bool decodes = algorithm->streams_cache;
    const int team = current->threads ? current->threads : lowtri_context_threads(context);

    if (axis == AXIS_ALGORITHM) vary_algorithm(&candidates, problem);
    if (axis == AXIS_ENGINE) vary_engine(&candidates, lowtri_context_chooser(context), problem);
    if (axis == AXIS_KERNELS && !lowtri_context_settings(context)->isa_is_fixed)
        vary_kernels(&candidates, problem);
    if (axis == AXIS_KEY_TILE && !decodes)
        vary_tile(&candidates, &tiling, &tiling.key_tile, MAX_KEY_TILE, problem->keys);
    if (axis == AXIS_QUERY_TILE && !decodes)
        vary_tile(&candidates, &tiling, &tiling.query_tile, MAX_QUERY_TILE, folded_rows(problem));
    if (axis == AXIS_KEY_PARTS && problem->queries <= MAX_SPLIT_QUERIES)
        vary_count(&candidates, &tiling, &tiling.key_parts,
                   min64(problem->keys / LEAST_PART_KEYS, MOST_TRIED_COUNT));
    if (axis == AXIS_JOB_HEADS && (decodes || problem->queries * problem->keys <= SHORT_HEAD_PAIRS))
        vary_count(&candidates, &tiling, &tiling.job_heads,
                   min64(min64(problem->kv_heads, algorithm->most_heads), MOST_TRIED_COUNT));
    if (axis == AXIS_PREFETCH) {
        tiling.prefetch = !current->prefetch;
        offer(&candidates, &tiling);
    }
    if (axis >= AXIS_VARIANTS && axis < AXIS_THREADS && decodes)
        vary_variant(&candidates, lowtri_context_chooser(context), problem,
                     (enum variant)(axis - AXIS_VARIANTS));
    if (axis == AXIS_THREADS) vary_threads(&candidates, lowtri_context_threads(context));
    /* Placement matters only to a team that has domains to choose from. */
    if (axis == AXIS_PLACEMENT && lowtri_context_topology(context)->usable.domain_count > 1 &&
        team > 1 && team != lowtri_context_topology(context)->usable.core_count &&
        team < lowtri_context_topology(context)->usable.cpu_count) {
        tiling.placement =
            current->placement == PLACEMENT_SPREAD ? PLACEMENT_COMPACT : PLACEMENT_SPREAD;
        offer(&candidates, &tiling);
    }
    return candidates;
}
