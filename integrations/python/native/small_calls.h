/* The calls that PyTorch computes at least as fast, told from their sizes alone. lowtri costs less
 * for a call and for a pair, but more for each head. bench/python/activated.py checks the limits.
 */
#ifndef LOWTRI_PYTHON_SMALL_CALLS_H
#define LOWTRI_PYTHON_SMALL_CALLS_H

#include "sdpa.h"

struct sizes {
    double heads; /* of the whole batch */
    double queries, keys, width;
    double rows; /* the queries that share a KV head */
    bool is_f32; /* for which PyTorch's kernels are at their best */
};

static inline struct sizes sizes_of(const struct sdpa *sdpa) {
    const int64_t *q = sdpa->q.shape, *k = sdpa->k.shape;
    const bool ends_early = sdpa->is_causal && sdpa->is_fused && q[TOKENS] < k[TOKENS];
    return (struct sizes){
        .heads = (double)q[BATCH] * (double)q[HEADS],
        .queries = (double)q[TOKENS],
        .keys = (double)(ends_early ? q[TOKENS] : k[TOKENS]),
        .width = (double)q[WIDTH],
        .rows = (double)q[TOKENS] * (q[HEADS] > k[HEADS] ? (double)q[HEADS] / (double)k[HEADS] : 1),
        .is_f32 = sdpa->q.type == LOWTRI_F32,
    };
}

/* One f32 row for each head keeps level with PyTorch's only in whole vectors and without a bias.
 * Over few keys in all, the dispatch that lowtri saves outweighs what it loses. */
static inline bool fused_forward_is_small(const struct sdpa *sdpa) {
    const struct sizes n = sizes_of(sdpa);
    const bool has_bias = sdpa->has_mask && sdpa->mask.type != LOWTRI_BOOL;
    return n.is_f32 && n.rows < 2 && (has_bias || sdpa->q.shape[WIDTH] % 64 != 0) && n.keys > 32 &&
           n.heads * n.keys * (n.width + 32) > 60e3;
}

/* Of the backward passes that are too long for short.c, those that leave the library's tiles empty.
 */
static inline bool fused_backward_is_small(struct sizes n) {
    return n.is_f32 ? n.rows < 8 || n.keys < 8 : n.rows < 4;
}

/* PyTorch's unfused path has a dear start, and then multiplies all heads in one step. */
static inline bool unfused_forward_is_small(struct sizes n) {
    return (n.heads > 32 && n.queries * n.keys < 256) || (n.heads * n.queries > 256 && n.keys < 8);
}

/* Whether too little is gained to pay for the package's Python, of which the autograd function is
 * the larger part. Dropout costs PyTorch enough to pay for both. */
static inline bool too_small_for_python(struct sizes n, bool drops, bool may_learn) {
    return n.queries < 16 || n.keys < 16 ||
           n.heads * n.queries * n.keys < (may_learn && !drops ? 1 << 18 : 1 << 16);
}

#endif
