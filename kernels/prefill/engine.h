/* An engine is the number format that prefill multiplies in: how Q, K, V and the weights are packed
 * into 32-bit lanes, and a product on them. QK and PV may differ in it, and both give f32 results.
 *
 * A panel holds PANEL_ROWS query rows along the lanes: element [i][row] is at i * PANEL_ROWS + row.
 */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINE_H
#define LOWTRI_KERNELS_PREFILL_ENGINE_H

#include "kernels/base/prefetch.h"
#include "kernels/base/product.h"
#include "kernels/contract/job.h"
#include "vec.h"

enum {
    PANEL_GRAIN = 4,    /* keys, value columns and QK steps all come in multiples of this */
    MAX_BROADCASTS = 8, /* in a register tile; more would run QK out of pointer registers */
    PREFETCHERS = 3,
    MOST_SPIKES = 2, /* elements of a row that int16's PV leaves to f32 */
};

/* Rows of Q, K or V to pack, any of which may be zero_row. Their count is a multiple of the grain.
 */
struct packing {
    float *packed;
    int64_t stride;
    const struct matrix *matrix;
    const char *const *rows;
    int64_t count;
    float
        *staging; /* room for LANES rows of floats, padded_stride(width) apart, and a vector more */
};

typedef void packer(const struct packing *packing);

/* One product of a panel. Each of `count` keys (QK) or value columns (PV) is broadcast against the
 * panel's rows, and summed over `depth` columns or keys. */
struct panel_product {
    float *panel;        /* [step][row]: Q, or the weights, which PV may overwrite */
    const float *packed; /* K as [count][step], or V usually as [step][count] */
    int64_t stride;      /* between the rows of `packed` */
    int64_t count, depth;
    float *results;       /* [count][row] */
    const float *rescale; /* PV: [row], applied to the old results */
    const vec *units;     /* PV in integers sets this itself: [row], what a sum of one means */
    float *spare;         /* PV in integers: as large as half of the weights */
    float scale;          /* QK, unless Q was scaled */
    float *maxima;        /* QK: [row], raised to the highest result */
    struct prefetcher *prefetchers; /* [PREFETCHERS] */
};

/* It works on the first `vectors` vectors of rows. */
typedef void panel_multiply(int vectors, const struct panel_product *product);

#define NO_ROW_TYPE LOWTRI_BOOL

/* The standard deviation that an engine's rounding gives q.k, as a multiple of one of these. */
struct qk_error {
    float of_norms;       /* |q| |k| */
    float of_terms;       /* the L2 norm of the terms q[c] k[c] */
    float of_block_peaks; /* the same, with the largest size in its block for each q[c] */
};

struct qk_engine {
    struct qk_error error;               /* none if Q and K are both of `query_row_type` */
    int64_t (*row_lanes)(int64_t width); /* of a packed row of Q or K */
    lowtri_type query_row_type;          /* such rows, in whole vectors, need no packing */
    bool scales_queries;
    packer *pack_queries, *pack_keys;
    /* On one vector of a panel's rows, once Q is there. May be NULL. */
    void (*arrange_queries)(float *lanes, int64_t steps);
    panel_multiply *multiply;

    /* For an engine whose packed rows end with a unit, so that its error can be judged from them.
     * A row's norm is at most `units_in_norm` of it. The function gives the squared L2 norm of the
     * terms of one key and a vector of rows. */
    float units_in_norm;
    vec (*sum_terms)(const float *lanes, const float *key, int64_t width);
};

struct pv_engine {
    int lane_keys;                       /* how many keys share a packed row */
    int64_t (*row_lanes)(int64_t width); /* of that row */
    bool is_transposed;                  /* V is packed as [count][step], like K */
    /* With its QK, it gives NaN for a row that it cannot scale. f32 then does that query again. */
    bool has_limits;
    packer *pack_values;
    /* Turns one vector of rows' scores into weights in place, and returns their sums. */
    vec (*exponentiate)(float *scores, int64_t keys, vec max);
    panel_multiply *multiply;
};

extern const struct qk_engine f32_qk PER_SIMD(f32_qk), int16_qk PER_DOTS(int16_qk),
    bf16_qk PER_DOTS(bf16_qk), int8_qk PER_DOTS(int8_qk), amx_qk PER_TIER(amx_qk);
extern const struct pv_engine f32_pv PER_SIMD(f32_pv), int16_pv PER_DOTS(int16_pv),
    bf16_pv PER_DOTS(bf16_pv), amx_pv PER_TIER(amx_pv);

INLINE const struct engine *engine_of(const struct job *job) {
    return &job->method.kernels->prefill_engines[job->method.engine];
}

/* The room for a row of Q, K or V in this job's engine, and in f32 if that may take over. */
INLINE int64_t lanes_to_reserve(const struct job *job, enum product_kind kind, int64_t width) {
    const struct engine *engine = engine_of(job);
    const int64_t lanes = (kind == QK ? engine->qk->row_lanes : engine->pv->row_lanes)(width);
    return engine->pv->has_limits ? max64(lanes, width) : lanes;
}

INLINE bool holds_rows_of(const struct matrix *matrix, lowtri_type type) {
    return matrix->tensor.type == (int32_t)type && has_contiguous_rows(&matrix->tensor);
}

#endif
