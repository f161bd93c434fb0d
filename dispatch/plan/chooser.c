#include "dispatch/plan/chooser.h"

#include "kernels/contract/range.h"

void lowtri_allow_engines(struct problem *problem, lowtri_precision precision,
                          lowtri_type value_type, lowtri_type output_type) {
    const bool is_fast = precision == LOWTRI_PRECISION_FAST,
               is_half = precision == LOWTRI_PRECISION_HALF;
    const bool is_all_bf16 = problem->query_type == LOWTRI_BF16 &&
                             problem->key_type == LOWTRI_BF16 && value_type == LOWTRI_BF16;
    /* Weights in bf16 are too coarse for `half`, unless the output is as coarse anyway. */
    const bool keeps_bf16 =
        precision == LOWTRI_PRECISION_DEFAULT || (is_half && output_type == LOWTRI_BF16);
    problem->allows_int8_dot = is_fast;
    problem->allows_int16_dot = is_fast || is_half;
    problem->allows_bf16_dot = is_fast || (is_all_bf16 && keeps_bf16);
}

static bool allows(const struct problem *problem, enum engine_id engine) {
    switch (engine) {
    case ENGINE_INT16: return problem->allows_int16_dot;
    case ENGINE_BF16: return problem->allows_bf16_dot;
    case ENGINE_INT8: return problem->allows_int8_dot;
    case ENGINE_F32:
    case ENGINE_COUNT: break;
    }
    return true;
}

enum engine_id lowtri_choose_engine(const struct chooser *chooser, const struct tiling *tiling,
                                    const struct algorithm *algorithm,
                                    const struct problem *problem) {
    const bool overrules = tiling->overrules_engine;
    for (enum engine_id engine = overrules ? tiling->engine : ENGINE_COUNT - 1; engine > ENGINE_F32;
         engine--) {
        if (!allows(problem, engine)) continue;
        const enum offer offer =
            lowtri_engine_offer(tiling->kernels, chooser->features, algorithm, engine, problem);
        if (overrules ? offer != NOT_OFFERED : offer == OFFERED) return engine;
    }
    return ENGINE_F32;
}

/* A job's packed Q and its f32 output fill half of one core's L2. */
static int32_t rows_in_l2(const struct topology *topology, const struct problem *problem,
                          int64_t query_element_bytes, int64_t most) {
    const int64_t l2_bytes = topology->l2_bytes ? topology->l2_bytes : ASSUMED_L2_BYTES;
    const int64_t row_bytes =
        problem->width * query_element_bytes + problem->value_width * (int64_t)sizeof(float);
    const int64_t rows = l2_bytes / (2 * row_bytes * topology->cores_per_l2);
    return (int32_t)clamp64(round_down(rows, TILE_STEP), TILE_STEP, most);
}

struct tiling lowtri_default_tiling(const struct chooser *chooser, const struct problem *problem) {
    const struct topology *topology = chooser->topology;
    struct tiling tiling = {
        .kernels = default_kernels(&chooser->index.user, problem),
        .query_tile = rows_in_l2(topology, problem, sizeof(float), MAX_DEFAULT_QUERY_TILE),
        .key_tile = topology->l1_bytes >= LARGE_L1_BYTES ? 2 * TILE_STEP : TILE_STEP,
        .prefetch = true,
        .variants = default_variants(chooser->features),
        .placement = PLACEMENT_SPREAD,
    };
    /* Narrower numbers take half the room, and longer to pack and to finish. */
    const struct algorithm *prefill = tiling.kernels->algorithms[ALGORITHM_PREFILL];
    if (problem->allows_int16_dot &&
        lowtri_choose_engine(chooser, &tiling, prefill, problem) != ENGINE_F32) {
        tiling.key_tile = 2 * TILE_STEP;
        tiling.query_tile = rows_in_l2(topology, problem, sizeof(int16_t), MAX_QUERY_TILE);
    }
    return tiling;
}

struct tiling lowtri_choose_tiling(const struct chooser *chooser, const struct problem *problem) {
    const struct nearest_entries nearest = lowtri_nearest_entries(&chooser->index, problem);
    if (!nearest.tiles) return lowtri_default_tiling(chooser, problem);
    struct tiling tiling = nearest.tiles->tiling;
    tiling.threads = nearest.layout ? nearest.layout->tiling.threads : 0;
    tiling.placement = nearest.layout ? nearest.layout->tiling.placement : PLACEMENT_SPREAD;
    if (nearest.is_own_class) return tiling;
    /* The best of these moves with the lengths, which the planner's own choice follows. */
    tiling.overrules_engine = false;
    tiling.key_parts = tiling.job_heads = 0;
    return tiling;
}
