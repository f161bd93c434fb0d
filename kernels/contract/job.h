/* The work that dispatch hands to a kernel. */
#ifndef LOWTRI_KERNELS_CONTRACT_JOB_H
#define LOWTRI_KERNELS_CONTRACT_JOB_H

#include <float.h>
#include <stdalign.h>

#include "kernels/basics.h"

enum {
    WORD_KEYS = 64, /* visibility is worked out in words of this many keys */
    MAX_TILE_KEYS = 512,
    DECODE_TILE_KEYS = 128,
    MAX_JOB_HEADS = 8,
    MAX_DENSE_MASKS = 3,
    MAX_LANES = 16,
};

/* What a rule says of some pairs. A flag may be set in doubt, but is never missing. */
enum coverage {
    SOME_VISIBLE = 1,
    SOME_HIDDEN = 2,
    SOME_BIAS = 4, /* a visible entry is not zero */
};

/* `visible`, `blocked` or `bias`. */
struct dense_mask {
    lowtri_tensor entries;
    bool true_hides;   /* for a boolean mask */
    float hidden_from; /* for a bias: entries at or below this are hidden */
    /* The coverage of each word of each row, broadcast as the entries are. No data: not scanned. */
    lowtri_tensor summary;
};

/* A valid descriptor with its defaults filled in and every stride explicit. Packed tensors have a
 * batch stride of zero. */
struct call {
    lowtri_attention args;
    int64_t group; /* query heads per KV head */
    int mask_count;
    struct dense_mask masks[MAX_DENSE_MASKS];
};

/* One sequence of a call, with its entries of the per-sequence arrays looked up. */
struct sequence {
    int64_t index;
    int64_t first_query, first_key; /* its place in packed tensors */
    int64_t queries, live_queries, keys;
    struct range live_keys; /* the only columns that may be read */
    int64_t key_origin;     /* the column of position zero */
    int64_t q_offset, prefix;
    const int32_t *q_positions, *key_positions, *page_table;
    float *lse; /* of its first query in head zero */
};

/* A row's top score starts here, not at -inf, so that score - top is never inf - inf. */
#define NO_SCORE (-FLT_MAX)

/* A row's softmax so far: the output is values / sum, with both scaled by exp(-top). */
struct row_total {
    float top, sum;
    alignas(CACHE_LINE) float values[];
};

INLINE size_t row_total_bytes(int64_t value_width) {
    return sizeof(struct row_total) + (size_t)round_up(value_width, MAX_LANES) * sizeof(float);
}

INLINE void clear_total(struct row_total *total, int64_t value_width) {
    memset(total, 0, row_total_bytes(value_width));
    total->top = NO_SCORE;
}

INLINE struct row_total *row_total_at(struct row_total *totals, int64_t row, int64_t value_width) {
    return (struct row_total *)((char *)totals + (size_t)row * row_total_bytes(value_width));
}

/* Where a finished row goes. */
struct row_output {
    const lowtri_tensor *tensor;
    char *address;
    int64_t width;
    float *lse; /* may be NULL */
    float sink; /* -inf for none */
    float scale;
};

/* How a sequence is computed. */
struct method {
    bool decodes; /* lanes run along the head width, not along the rows */
    bool uses_bf16_dot, uses_int8_dot;
    bool computes_hidden; /* no tile is skipped or trimmed */
    int32_t key_tile, prefetch;
};

/* Some rows of one KV head against some keys. Rows are folded: row r is query r / group of the KV
 * head's query head r % group, so that neighbouring rows see nearly the same keys. */
struct job {
    const struct call *call;
    const struct sequence *sequence;
    struct method method;
    int64_t kv_head;
    int64_t head_count; /* decode can take several KV heads, if their masks are the same */
    struct range rows, keys;
    struct row_total *partials; /* if set, totals go here instead of to the output */
    int64_t partials_per_head;
};

/* The share of one of a job's KV heads. */
INLINE struct job job_of_head(const struct job *job, int64_t index) {
    struct job share = *job;
    share.kv_head += index;
    share.head_count = 1;
    if (job->partials)
        share.partials = row_total_at(job->partials, index * job->partials_per_head,
                                      job->call->args.value_width);
    return share;
}

INLINE float descale(const float *factors, const struct job *job) {
    return factors ? factors[job->sequence->index * job->call->args.kv_heads + job->kv_head] : 1;
}

INLINE struct row_output output_of(const struct job *job, int64_t head, int64_t query) {
    const lowtri_attention *args = &job->call->args;
    const struct sequence *sequence = job->sequence;
    return (struct row_output){
        .tensor = &args->out,
        .address = row_address(&args->out, sequence->index, head, sequence->first_query + query),
        .width = args->value_width,
        .lse = sequence->lse ? sequence->lse + head * args->queries + query : NULL,
        .sink = args->sinks ? args->sinks[head] : -__builtin_inff(),
        .scale = descale(args->v_descale, job),
    };
}

#endif
