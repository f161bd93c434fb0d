/* What a decode job keeps while it runs. */
#ifndef LOWTRI_KERNELS_STREAM_STATE_H
#define LOWTRI_KERNELS_STREAM_STATE_H

#include "kernels/base/product.h"
#include "kernels/masks/tile.h"
#include "kernels/stream/engines/products.h"

enum {
    MAX_JOB_HEADS = 16,
    MAX_SLICE_KEYS = 64,
    LISTED_ROWS = 3 * DECODE_KEY_TILE, /* of a head: the tile's K, its V, and the next keys */
};

/* The number format that decode multiplies in. */
struct decode_engine {
    const char *name;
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

/* How a job reads K or V. */
struct operand {
    const struct matrix *matrix;
    bool is_in_place;
    int64_t fetched_bytes; /* of each row; zero if it is not prefetched */
    float pace;            /* of prefetching during its product */
};

/* The heads of a job see the same keys, so one tile serves them all. */
struct decode {
    const struct job *job;
    const struct decode_engine *engine;
    int64_t head_count;
    struct decode_head *heads;
    int64_t query_stride, value_stride;
    struct tile *tile;
    float *spare_query, *spare_bias;
    float *spare_slice; /* only for a cache that the engine cannot read in place */
    float *panel;
    struct operand operands[2];    /* by product */
    int64_t slice_keys;            /* a power of two */
    int64_t lead_keys, lead_bytes; /* how far prefetching runs ahead; zero is off */
    struct range fetched_keys;     /* what it reached after the last tile */
    struct byte_span *spans;
    int64_t span_room;
    struct lookahead ahead;
    int64_t owed_bytes;    /* of the lead, which a cold tile has yet to ask for */
    int64_t skipped_bytes; /* of the spans, which the tile before fetched */
    float haste;           /* what the paces are multiplied by, in this tile */
};

INLINE bool reads_in_place(const struct decode_engine *engine, const struct matrix *matrix) {
    return has_contiguous_rows(&matrix->tensor) &&
           (!engine->uses_panel || matrix->width % LANES == 0);
}

#endif
