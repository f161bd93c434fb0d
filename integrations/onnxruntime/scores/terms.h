/* Attention whose scores pass through a graph's own masks and biases, in order.
 *
 * Graphs hide a key by giving it a very low finite score. That is not the same as removing it: a
 * row of nothing else still has weights, and a large enough product outweighs the bias. */
#pragma once

#include "host/run.h"

enum {
    MAX_TERMS = 4,
    MOST_CACHED_KEYS = 1024, /* beyond, its square of scores makes the runtime slow */
    VANISHING_GAP = 128,     /* in f32, exp is zero from 104 below a row's highest score */
};

enum term_kind {
    ADD_BIAS,         /* f32 entries */
    FILL_WHERE_TRUE,  /* boolean entries: the score so far is replaced by `fill` */
    FILL_WHERE_FALSE, /* likewise */
};

struct term {
    enum term_kind kind;
    lowtri_tensor entries; /* [batch, heads, queries, keys] */
    float fill;
};

/* Every tensor is strided and f32. The call has a scale, and no masks or rules of its own. */
struct scored_call {
    lowtri_attention call;
    struct term terms[MAX_TERMS];
    int term_count;
    bool zeroes_nan; /* a row whose weights are NaN gives zeros, as with PyTorch's SDPA */
};

/* Rows of the terms' sum. An axis along which no term varies has an extent of one. */
struct extents {
    int64_t batch, heads, queries;
};

struct extents bias_extents(const struct scored_call *scored);

static inline int64_t row_count(struct extents rows) {
    return rows.batch * rows.heads * rows.queries;
}

/* The share of the pairs that the library would compute, with the rows that folding leaves to the
 * steps. It reads neither V nor the output. */
double computed_share(struct run *run, const struct scored_call *scored);

/* attend_with_terms runs other calls too. */
bool suits_library(const lowtri_attention *call);

bool attend_with_terms(struct run *run, const struct scored_call *scored);
