/* An engine is the number format that prefill multiplies in: how Q, K, V and the weights are packed
 * into 32-bit lanes, and the two products on them. Sums are f32 in every engine.
 *
 * A panel holds PANEL_ROWS query rows along the lanes: element [i][row] is at i * PANEL_ROWS + row.
 */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINE_H
#define LOWTRI_KERNELS_PREFILL_ENGINE_H

#include "kernels/base/prefetch.h"
#include "kernels/base/product.h"
#include "kernels/masks/tile.h"
#include "vec.h"

enum {
    PANEL_GRAIN = 4,    /* keys, value columns and QK steps all come in multiples of this */
    MAX_BROADCASTS = 8, /* in a register tile; more would run QK out of pointer registers */
    PREFETCHERS = 3,
};

/* One product of a panel. Each of `count` keys (QK) or value columns (PV) is broadcast against the
 * panel's rows, and summed over `depth` steps. */
struct panel_product {
    const float *panel;  /* [depth][row]: Q, or the weights */
    const float *packed; /* K as [count][depth], or V as [depth][count] */
    int64_t stride;      /* between the rows of `packed` */
    int64_t count, depth;
    float *results;                 /* [count][row] */
    const float *rescale;           /* PV: [row], applied to the old results */
    float scale;                    /* QK, unless Q was scaled */
    float *maxima;                  /* QK: [row], raised to the highest result */
    struct prefetcher *prefetchers; /* [PREFETCHERS] */
};

/* Packs `count` rows, any of which may be zero_row, with zeros up to the end of a vector. */
typedef void packer(float *packed, int64_t stride, const struct matrix *matrix,
                    const char *const *rows, int64_t count);

struct engine {
    enum engine_id id;
    int lane_elements;    /* how many elements share a lane, and so one step of a product */
    lowtri_type row_type; /* rows of this type are already what pack_rows would make of them */
    bool scales_queries;

    packer *pack_rows;   /* Q and K: a lane holds neighbouring columns */
    packer *pack_values; /* V: a lane holds neighbouring keys */

    /* These three work on the first `vectors` vectors of rows. */
    void (*scores)(int vectors, const struct panel_product *product);
    void (*values)(int vectors, const struct panel_product *product);
    /* For a mixed tile whose hidden V may not be finite, where 0 * V would be NaN. Each lane
     * multiplies by zero in place of what it cannot see, in the same order of operations. */
    void (*guarded_values)(int vectors, const struct panel_product *product,
                           const struct tile *tile, int first_row);

    /* Turns one vector of rows' scores into packed weights in place, and returns their sums.
     * `scores` is at the tile's origin, and `keys` count from there. */
    vec (*exponentiate)(struct range keys, float *scores, vec max);
};

extern const struct engine f32_engine PER_TIER(f32_engine);
extern const struct engine bf16_engine PER_TIER(bf16_engine);

/* NULL for an engine that this tier's prefill lacks. */
static const struct engine *const prefill_engines[ENGINE_COUNT] = {
    [ENGINE_F32] = &f32_engine,
#if HAS_BF16_DOT
    [ENGINE_BF16] = &bf16_engine,
#endif
};

INLINE const struct engine *engine_of(const struct job *job) {
    return prefill_engines[job->method.engine];
}

/* The lanes that `elements` fill. */
INLINE int64_t packed_length(const struct engine *engine, int64_t elements) {
    return engine->lane_elements == 1 ? elements : divide_up(elements, engine->lane_elements);
}

INLINE bool is_packed(const struct engine *engine, const struct matrix *matrix) {
    return matrix->tensor.type == (int32_t)engine->row_type &&
           has_contiguous_rows(&matrix->tensor) && matrix->width % engine->lane_elements == 0;
}

/* `x` in the lanes of the rows from `first_row` on that see `key`, and `fill` in the others. */
INLINE vec keep_visible_rows(const struct tile *tile, int first_row, int64_t key, vec x, vec fill) {
    const vec_u32 bits = (vec_u32)vec_load(&tile->visible[(uint64_t)key / LANE_KEYS][first_row]);
    return vec_keep(x, bits, (vec_u32){0} + (1U << (uint64_t)key % LANE_KEYS), fill);
}

#endif
