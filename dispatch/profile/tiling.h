/* The choices that decide how fast a sequence runs, and where they come from. */
#ifndef LOWTRI_DISPATCH_PROFILE_TILING_H
#define LOWTRI_DISPATCH_PROFILE_TILING_H

#include "kernels/contract/kernel_set.h"
#include "lowtri.h"

/* One sequence, by its own live lengths: nothing here depends on the batch or the threads. */
struct problem {
    lowtri_type query_type, key_type;
    bool allows_bf16_dot; /* by its types and precision */
    int32_t width, value_width;
    int64_t kv_heads, group;
    int64_t queries, keys;
};

static inline bool lowtri_allows_bf16_dot(lowtri_precision precision, lowtri_type q, lowtri_type k,
                                          lowtri_type v) {
    if (precision != LOWTRI_PRECISION_DEFAULT) return precision == LOWTRI_PRECISION_FAST;
    return q == LOWTRI_BF16 && k == LOWTRI_BF16 && v == LOWTRI_BF16;
}

/* Besides the fewest rows, decode takes those that would leave a quarter of prefill's lanes idle.
 */
static inline bool lowtri_decodes(const struct kernel_set *kernels, const struct problem *problem) {
    const int64_t rows = problem->queries * problem->group, lanes = kernels->lanes;
    if (rows <= kernels->decode_rows) return true;
    if (problem->allows_bf16_dot && kernels->has_bf16_dot) return false;
    return 4 * rows < 3 * ((rows + lanes - 1) / lanes * lanes);
}

enum placement {
    PLACEMENT_SPREAD,  /* over as many L3 groups as there are */
    PLACEMENT_COMPACT, /* one L3 group after another */
};

enum {
    TILE_STEP = 64, /* both tiles are positive multiples of this */
    MAX_QUERY_TILE = 1024,
    MAX_KEY_TILE = 512,
    MAX_PREFETCH = 256,
};

/* `kernels` and `key_tile` change rounding; the rest does not. The decode kernel has no use for
 * the two tiles. */
struct tiling {
    const struct kernel_set *kernels;
    int32_t query_tile; /* the most folded rows in a task, which share each converted key tile */
    int32_t key_tile;
    int32_t prefetch; /* in keys; zero is off. Prefill fetches one tile ahead for any other value */
    int32_t threads;  /* the most that the context's pool should use; zero is no limit */
    enum placement placement;
    bool computes_hidden; /* the report's baseline: compute every tile, then mask */
};

/* The context's forced tiling, else its profile's nearest entry, else the default. This is on the
 * path of every call: it takes no lock and allocates nothing. */
struct tiling lowtri_choose_tiling(const lowtri_context *context, const struct problem *problem);

#endif
