/* What a decode job keeps while it runs. */
#ifndef LOWTRI_KERNELS_STREAM_STATE_H
#define LOWTRI_KERNELS_STREAM_STATE_H

#include "kernels/masks/tile.h"
#include "kernels/stream/engines/products.h"

enum { MAX_JOB_HEADS = 8, MAX_SLICE_KEYS = 64 };

/* The number format that decode multiplies in. */
struct decode_engine {
    enum engine_id id;
    bool uses_panel; /* it takes K and V a panel at a time, in rows of whole vectors */
    bool has_limits; /* it gives NaN for a score that it cannot, and f32 does that row again */
    void (*pack_query)(float *packed, const float *query,
                       int64_t width); /* in place; may be NULL */
    void (*scores)(const struct row_product *product);
    void (*values)(const struct row_product *product);
};

struct decode_head {
    struct job job;
    struct row_set *set;
    float *queries;
    float *scores;      /* [row][DECODE_KEY_TILE], from the tile's origin */
    float *tile_values; /* PV of the tile at hand */
    float *lane_sums;   /* [row][LANES]: the sums of weights, added across only at the end */
    float *rescale;     /* [row]: the factor for what each row held before this tile */
    struct softmax_state *states;
    const char **cache_rows; /* in the order of reading */
};

/* The heads of a job see the same keys, so one tile serves them all. */
struct decode {
    const struct job *job;
    const struct decode_engine *engine;
    int64_t head_count;
    struct decode_head *heads;
    int64_t query_stride, value_stride;
    struct tile *tile;
    bool saw_mixed_tile;
    float *spare_query, *spare_bias;
    float *spare_slice; /* only for a cache that the engine cannot read in place */
    float *panel;
    int64_t prefetch; /* how many rows ahead */
};

INLINE bool reads_in_place(const struct decode_engine *engine, const struct matrix *matrix) {
    return has_contiguous_rows(&matrix->tensor) &&
           (!engine->uses_panel || matrix->width % LANES == 0);
}

#endif
