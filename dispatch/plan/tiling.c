#include "dispatch/profile/tiling.h"

#include "dispatch/api/context_state.h"
#include "kernels/basics.h"

enum {
    KIB = 1024,
    ASSUMED_L2_BYTES = 512 * KIB,
    MAX_DEFAULT_QUERY_TILE = 512,
    PREFETCH_BYTES = 12 * KIB
};

struct tiling lowtri_default_tiling(const lowtri_context *context, const struct problem *problem) {
    const struct topology *topology = &context->topology;
    const int64_t l2_bytes = topology->l2_bytes ? topology->l2_bytes : ASSUMED_L2_BYTES;

    /* A task's packed Q and its f32 output fill half of one core's L2. */
    const int64_t row_bytes = (problem->width + problem->value_width) * (int64_t)sizeof(float);
    int64_t rows = l2_bytes / (2 * row_bytes * topology->cores_per_l2) / TILE_STEP * TILE_STEP;
    if (rows < TILE_STEP) rows = TILE_STEP;
    if (rows > MAX_DEFAULT_QUERY_TILE) rows = MAX_DEFAULT_QUERY_TILE;

    const int64_t key_bytes = max64(bytes_in(problem->key_type, problem->width), 1);
    return (struct tiling){
        .kernels = problem->allows_bf16_dot ? context->bf16_kernels : context->kernels,
        .query_tile = (int32_t)rows,
        .key_tile = topology->l1_bytes / KIB >= 64 ? 128 : 64,
        .prefetch = (int32_t)clamp64(PREFETCH_BYTES / key_bytes, 24, 64),
        .placement = PLACEMENT_SPREAD,
    };
}

struct tiling lowtri_choose_tiling(const lowtri_context *context, const struct problem *problem) {
    if (context->forced.kernels) return context->forced;
    const struct nearest_entries nearest = lowtri_nearest_entries(&context->index, problem);
    if (!nearest.tiles) return lowtri_default_tiling(context, problem);
    struct tiling tiling = nearest.tiles->tiling;
    tiling.threads = nearest.layout ? nearest.layout->tiling.threads : 0;
    tiling.placement = nearest.layout ? nearest.layout->tiling.placement : PLACEMENT_SPREAD;
    return tiling;
}
