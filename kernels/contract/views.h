/* A call as the kernels see it: a small view for each concern, validated and with no defaults left.
 *
 * Every stride is explicit. An axis of one entry has a stride of zero, and so has the batch axis of
 * a packed tensor. */
#ifndef LOWTRI_KERNELS_CONTRACT_VIEWS_H
#define LOWTRI_KERNELS_CONTRACT_VIEWS_H

#include "kernels/contract/formats.h"
#include "kernels/contract/range.h"

INLINE char *row_address(const lowtri_tensor *tensor, int64_t batch, int64_t head, int64_t token) {
    return (char *)tensor->data + (batch * tensor->batch_stride + head * tensor->head_stride +
                                   token * tensor->token_stride);
}

INLINE bool has_contiguous_rows(const lowtri_tensor *tensor) {
    return tensor->element_stride == unit_bytes((lowtri_type)tensor->type);
}

/* Q, K, V or the output. */
struct matrix {
    lowtri_tensor tensor;
    int64_t width;
};

INLINE int64_t row_bytes(const struct matrix *matrix) {
    return bytes_in((lowtri_type)matrix->tensor.type, matrix->width);
}

struct query_view {
    struct matrix q;
    int64_t group; /* query heads for each KV head */
};

struct cache_view {
    struct matrix k, v; /* V has no data when only weights are wanted */
    int64_t kv_heads;
    int64_t page_size; /* zero without pages */
    const float *k_descale, *v_descale;
};

/* Beyond any position, yet safe to add to. */
#define FAR_AWAY (INT64_C(1) << 40)

/* The rules that look at positions alone. */
struct position_rules {
    bool causal;
    int64_t window_left, window_right; /* FAR_AWAY for an endless side */
    int64_t global_keys;
    int64_t chunk; /* zero is off */
};

enum {
    MASK_WORD_KEYS = 64, /* masks are read, and summarised, this many keys at a time */
    MAX_DENSE_MASKS = 3,
    WHOLE_ROW = -1, /* the byte of a summary that joins all the others of its row */
};

/* `visible`, `blocked` or `bias`. */
struct dense_mask {
    lowtri_tensor entries;
    bool true_hides;      /* for a boolean mask */
    float hidden_at_most; /* for a bias */
    /* A byte for each mask word of each row, broadcast as the entries are, and zero where other
     * rules hide the word. It has no data if the mask is not scanned. */
    lowtri_tensor summary;
    /* For a scanned bias, [sequence][KV head]: what masks/weightless.c has proved, or zero. */
    uint8_t *verdicts;
};

/* `key_indices`, as a row of words for each query, with a bit for each index. */
struct index_mask {
    lowtri_tensor bits; /* with the axes of Q, but for its heads */
    int64_t block_keys; /* zero is off */
    int64_t head_group; /* the query heads that share a row */
};

struct mask_view {
    struct position_rules rules;
    lowtri_tensor blocks; /* may have no data */
    int64_t block_rows, block_keys;
    struct index_mask indices;
    bool is_biased; /* over a list of keys, whose dense masks have already been applied */
    int dense_count;
    struct dense_mask dense[MAX_DENSE_MASKS]; /* a bias comes last */
};

INLINE bool masks_differ_by_head(const struct mask_view *mask) {
    bool differ = (mask->blocks.data && mask->blocks.head_stride) || mask->indices.bits.head_stride;
    for (int i = 0; i < mask->dense_count; i++) differ |= mask->dense[i].entries.head_stride != 0;
    return differ;
}

enum { DROPOUT_BITS = 24 };

struct dropout {
    uint64_t seed;
    int32_t threshold; /* the probability, in units of 2^-DROPOUT_BITS; zero is off */
    float scale;       /* of the weights that stay */
};

/* What becomes of q.k on its way to being a weight. */
struct score_view {
    float scale, softcap;
    lowtri_precision precision;
    lowtri_tensor bias;
    const float *bias_scale, *alibi_slopes, *sinks;
    struct dropout dropout;
};

struct output_view {
    struct matrix out;
    int64_t lse_head_stride; /* in floats */
};

/* Where a query lies in the call's tensors. */
struct query_place {
    int64_t sequence, query; /* as the masks count them */
    int64_t token;           /* in Q, which may be packed */
    int64_t position;        /* only for a pool */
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
    const int32_t *q_segments, *key_segments;
    float *lse; /* of its first query in head zero */
    /* For one query in the stream. Its keys are then counted along this list of their columns. */
    const int32_t *key_list;
    /* A pool has the queries of several sequences, and the keys that those share with the first. */
    bool is_pool;
    const struct query_place *pooled_queries;
};

INLINE struct query_place place_of(const struct sequence *sequence, int64_t query) {
    if (sequence->is_pool) return sequence->pooled_queries[query];
    return (struct query_place){sequence->index, query, sequence->first_query + query, 0};
}

INLINE int64_t column_of(const struct sequence *sequence, int64_t key) {
    return sequence->key_list ? sequence->key_list[key] : key;
}

#endif
