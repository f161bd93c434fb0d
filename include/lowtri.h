/* lowtri: exact masked and causal attention for CPUs.
 *
 * Conventions, for every function here:
 * - A descriptor starts with `size`, which you set to its sizeof. Every other field reads zero as
 *   its default, so name only what you need. Where zero is a value too, a `has_` flag says so.
 * - A failure is a status, with a message in `error` if that is not NULL. A refused call has
 *   written nothing. lowtri's own code never prints or aborts.
 * - Any number of threads may use one context at once.
 * - The caller's floating-point control state is kept, and does not affect results.
 * - Paths are UTF-8 on Windows.
 */
#ifndef LOWTRI_H
#define LOWTRI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if !defined(_WIN32)
#define LOWTRI_API __attribute__((visibility("default")))
#elif defined(LOWTRI_IS_BEING_BUILT)
#define LOWTRI_API __declspec(dllexport)
#else
#define LOWTRI_API
#endif

/* Of this header. lowtri_info has the version of the library that is loaded. */
#define LOWTRI_VERSION_MAJOR 0
#define LOWTRI_VERSION_MINOR 2
#define LOWTRI_VERSION_PATCH 0
#define LOWTRI_VERSION "0.2.0"

#define LOWTRI_MAX_WIDTH 1024
#define LOWTRI_MAX_TOKENS INT32_MAX
#define LOWTRI_MAX_THREADS 4096

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum lowtri_status {
    LOWTRI_OK = 0,
    LOWTRI_INVALID_ARGUMENT = 1,
    LOWTRI_UNSUPPORTED = 2, /* an ISA that this CPU lacks, or a field from a newer header */
    LOWTRI_OUT_OF_MEMORY = 3,
} lowtri_status;

typedef struct lowtri_error {
    char message[256]; /* names the field and its value; written on failure only */
} lowtri_error;

/* ---- Contexts -------------------------------------------------------------------------------- */

/* The ISA, topology, tuning profile and thread pool. Making one takes milliseconds: keep it. */
typedef struct lowtri_context lowtri_context;

/* What is left unset comes from LOWTRI_ISA, LOWTRI_PROFILE, LOWTRI_THREADS and LOWTRI_PRECISION,
 * and then from the machine. */
typedef struct lowtri_options {
    size_t size;
    const char *isa;     /* such as "portable" or "avx2"; lowtri_info lists the usable ones */
    const char *profile; /* the path of a tuning profile */
    int64_t threads;
    const char *precision; /* of calls that set none: "default", "f32", "half" or "fast" */
} lowtri_options;

/* `options` may be NULL. No thread starts until a call needs it. A bad LOWTRI_RECORD fails it. */
LOWTRI_API lowtri_status lowtri_context_create(const lowtri_options *options,
                                               lowtri_context **context, lowtri_error *error);
LOWTRI_API void lowtri_context_destroy(lowtri_context *context);

/* Writes the calls that LOWTRI_RECORD has counted and not yet saved. The library does so by itself,
 * but only this tells of a failure. It succeeds if there is nothing to write. */
LOWTRI_API lowtri_status lowtri_save_recording(lowtri_context *context, lowtri_error *error);

/* The strings live as long as the context, and none is NULL. */
typedef struct lowtri_info {
    size_t size;
    const char *version;
    const char *cpu;
    const char *isa;
    const char *const *usable_isas; /* best first, ended by NULL */
    int64_t threads;
    const char *profile_path;
    const char *profile_status; /* "loaded", "missing" or "rejected" */
    const char *profile_reason; /* why it is not loaded, or "" */
    const char *precision;
} lowtri_info;

LOWTRI_API lowtri_status lowtri_context_info(const lowtri_context *context, lowtri_info *info,
                                             lowtri_error *error);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef enum lowtri_type {
    LOWTRI_F32 = 0,
    LOWTRI_F16 = 1,
    LOWTRI_BF16 = 2,
    LOWTRI_Q8_0 = 3, /* K and V only: ggml's blocks of 32 elements in 34 bytes */
    LOWTRI_Q4_0 = 4, /* K and V only: ggml's blocks of 32 elements in 18 bytes */
    LOWTRI_FP8 = 5,  /* K and V only: e4m3, with NaN and no infinity */
    LOWTRI_BOOL = 6, /* masks only: one byte, true unless zero */
    /* K and V only: more of ggml's blocks of 32 elements. */
    LOWTRI_Q4_1 = 7,    /* in 20 bytes */
    LOWTRI_Q5_0 = 8,    /* in 22 bytes */
    LOWTRI_Q5_1 = 9,    /* in 24 bytes */
    LOWTRI_IQ4_NL = 10, /* in 18 bytes */
} lowtri_type;

typedef enum lowtri_layout {
    LOWTRI_LAYOUT_UNSET = 0, /* head-major, but refused for a packed tensor of several heads */
    LOWTRI_TOKEN_MAJOR = 1,  /* contiguous [batch][tokens][heads][width] */
    LOWTRI_STRIDED = 2,      /* as the strides say */
    LOWTRI_HEAD_MAJOR = 3,   /* contiguous [batch][heads][tokens][width] */
} lowtri_layout;

/* Four axes: batch, heads, tokens, width. The call gives their extents. Data needs only the
 * alignment of one element, and nothing outside the elements is read.
 *
 * Strides are in bytes, may be negative, and broadcast an input when zero. Only a mask may have a
 * zero `element_stride`: lowtri_strided sets it for you. For ggml's blocks it is the size of one
 * block. Only a call's outputs are written through `data`. */
typedef struct lowtri_tensor {
    const void *data;
    int32_t type;   /* lowtri_type */
    int32_t layout; /* lowtri_layout */
    int64_t batch_stride, head_stride, token_stride, element_stride;
} lowtri_tensor;

/* Rows that lie as the strides say, each with its elements side by side. */
LOWTRI_API lowtri_tensor lowtri_strided(const void *data, int32_t type, int64_t batch_stride,
                                        int64_t head_stride, int64_t token_stride);

/* A packed batch's [tokens][heads][width], which is LOWTRI_TOKEN_MAJOR. */
LOWTRI_API lowtri_tensor lowtri_packed(const void *data, int32_t type);

/* The size of `width` elements side by side. Zero if `type` is no lowtri_type, if it cannot store
 * that width, or if the width is not from 1 to LOWTRI_MAX_TOKENS. */
LOWTRI_API int64_t lowtri_row_bytes(int32_t type, int64_t width);

/* A paged cache. The batch axis of K and V then counts pages and their token axis is `page_size`
 * long. Column c of sequence s is token c % page_size of page table[s * stride + c / page_size].
 * An entry may hold anything if its page is unfilled, padding, or outside the span of columns that
 * the causal, window and chunk rules leave to the live rows. */
typedef struct lowtri_pages {
    const int32_t *table;
    int64_t stride; /* entries per sequence; default: just enough for `keys` */
    int64_t page_size, page_count;
} lowtri_pages;

/* The keys of each query, as top-k attention picks them: in any order, with -1 as padding. A repeat
 * counts once. An index past its sequence's keys is refused, unless its row is beyond `q_lens`. */
typedef struct lowtri_indices {
    const int32_t *data; /* [batch][heads][queries][count]; packed, the batch extent is one */
    int64_t count;
    int64_t heads;      /* divides the call's, and neighbours share an entry; default: 1 */
    int64_t block_keys; /* index i names this many columns from i * block_keys on; default: 1 */
} lowtri_indices;

/* ---- Attention ------------------------------------------------------------------------------- */

typedef enum lowtri_precision {
    LOWTRI_PRECISION_DEFAULT = 0, /* the context's, or no coarser than the query's type */
    LOWTRI_PRECISION_FAST = 1,    /* any type may use bf16, int16 or int8 products */
    LOWTRI_PRECISION_F32 = 2,     /* f32 products only */
    LOWTRI_PRECISION_HALF = 3, /* any type may use int16 products, which are as accurate as f16 */
} lowtri_precision;

/* out = softmax(score) V over the visible keys of each query row, where
 *
 *     score = softcap(scale * q.k) + bias_scale * bias - alibi_slope * |p - j|
 *
 * Row i lines up with key column i + q_offset. The positions p of a query and j of a key are
 * columns counted from `key_starts`, unless given outright. All visibility rules intersect.
 *
 * A row that sees nothing is zero, with an LSE of -inf or its sink. Hidden K and V never reach a
 * row, even as NaN. Nor do those of a weightless key, which is skipped since a bias such as -1e9
 * provably leaves it no weight. docs/reference/precision.md gives the error bounds, and says when
 * results have the same bits.
 */
typedef struct lowtri_attention {
    size_t size;

    int64_t batch, heads;
    int64_t kv_heads; /* divides `heads`; default: `heads` */
    int64_t queries;
    /* The token axis of K and V. For a preallocated cache that is its capacity, from which the
     * strides of a contiguous layout follow; `cache_lens` says how much of it is filled. */
    int64_t keys;
    int64_t width;       /* of Q and K */
    int64_t value_width; /* of V and the output; default: `width` */

    lowtri_tensor q;   /* [batch, heads, queries, width] */
    lowtri_tensor k;   /* [batch, kv_heads, keys, width] */
    lowtri_tensor v;   /* [batch, kv_heads, keys, value_width]; may be a view of K */
    lowtri_tensor out; /* [batch, heads, queries, value_width]; overlaps no input */
    float *lse;        /* optional output, [batch][heads][queries]: natural log-sum-exp */

    int32_t precision; /* lowtri_precision */
    int32_t threads;   /* the most that lowtri_attend uses; default: the context's */

    /* Scores. */
    int32_t has_scale; /* default scale: 1 / sqrt(width) */
    float scale;
    int32_t causal;            /* visible: j <= p, or 0 <= j < prefix_lens[sequence] */
    float softcap;             /* softcap * tanh(score / softcap); zero is off */
    const float *alibi_slopes; /* [heads] */
    const float *sinks;        /* [heads]: one more logit in each softmax, with no value */
    const float *k_descale;    /* [batch][kv_heads]: K is the stored value times this */
    const float *v_descale;    /* likewise for V */

    /* Alignment. By default the last row lines up with the last column; with `cache_lens`, the
     * last live row with the last filled column. PyTorch's is_causal is a q_offset of 0. */
    int32_t has_q_offset;
    int32_t q_offset;
    const int32_t *q_offsets;     /* [batch], in place of q_offset */
    const int32_t *q_positions;   /* [batch][queries]; both or neither, and they overrule offsets */
    const int32_t *key_positions; /* [batch][keys] */

    /* Lengths, each [batch]. */
    const int32_t *cache_lens; /* filled columns, new tokens included; the rest is never read */
    const int32_t *key_starts; /* visible: key_starts <= column < key_ends */
    const int32_t *key_ends;
    const int32_t *q_lens;      /* rows from here on see nothing */
    const int32_t *prefix_lens; /* with `causal` */

    /* Visible: p - window_left <= j <= p + window_right, or 0 <= j < global_keys. */
    int32_t has_window_left, window_left;
    int32_t has_window_right, window_right;
    int32_t global_keys;
    int32_t chunk; /* visible: j and p lie in the same chunk of this many positions */

    /* Masks, each [batch, heads, queries, keys]; broadcast them with LOWTRI_STRIDED. */
    lowtri_tensor visible;    /* LOWTRI_BOOL: true is visible */
    lowtri_tensor blocked;    /* LOWTRI_BOOL: true is hidden */
    lowtri_tensor block_mask; /* LOWTRI_BOOL: true is visible; one entry per block */
    int32_t block_rows, block_keys;
    lowtri_tensor bias;      /* f32, f16 or bf16; -inf is hidden */
    const float *bias_scale; /* [heads] */
    int32_t has_mask_below;
    float mask_below; /* a bias at or below this, rounded to the bias's type, is hidden */

    /* Packed batches, each [batch + 1], rising from 0. Sequence s owns tokens cu[s] to cu[s + 1].
     * `queries` (or `keys`) is then the total, cu[batch], and what is indexed by that axis has a
     * batch extent of one: Q, out, lse and q_positions (or K, V and key_positions). Each tensor
     * keeps its own layout, so make one of [tokens][heads][width] with lowtri_packed. Masks keep
     * their batch axis, are indexed by a sequence's own rows and columns, extend to the longest
     * sequence, and must be LOWTRI_STRIDED. */
    const int32_t *cu_seqlens_q;
    const int32_t *cu_seqlens_k;

    lowtri_pages pages; /* `keys` is then the most that one sequence can hold */

    /* Visible: the two are equal. Both or neither, each laid out as the positions are. */
    const int32_t *q_segments;
    const int32_t *key_segments;

    /* Each weight is dropped with this probability, after the softmax, and the others are divided
     * by 1 - dropout. Which ones follows from the seed and the sequence, head, query and column.
     * Dropout needs a seed: give each step a new one. */
    uint64_t dropout_seed;
    float dropout;

    /* A row's bits then depend only on its query and on its visible keys, values and positions: not
     * on the other rows, the padding, the cache's layout, the profile or the vector ISA. Products
     * are f32. Any key_positions must count up by one over a sequence's live columns. */
    int32_t reproducible;

    int64_t has_dropout_seed; /* needed only for a seed of zero */

    lowtri_indices key_indices; /* visible: the columns that they name */
    /* A hint for dense masks: no query sees more keys. It shapes the plan, and hides nothing. */
    int64_t most_visible_keys;
} lowtri_attention;

/* Level 1: run on the context's threads. A small call wakes none and allocates nothing. */
LOWTRI_API lowtri_status lowtri_attend(lowtri_context *context, const lowtri_attention *call,
                                       lowtri_error *error);

/* Level 2: run on the host's threads. `parallel_for` calls body(work, i) once for each i below
 * `count`, in any order on any threads, and returns when all have returned. */
typedef void lowtri_body(void *work, int64_t index);
typedef struct lowtri_runner {
    size_t size;
    void (*parallel_for)(void *host, int64_t count, lowtri_body *body, void *work);
    void *host;
    int64_t threads; /* how many the host has; `count` is never more */
} lowtri_runner;

LOWTRI_API lowtri_status lowtri_attend_on(lowtri_context *context, const lowtri_attention *call,
                                          const lowtri_runner *runner, lowtri_error *error);

/* Level 3: for a host that is already inside its thread team. Run every task of a phase once, in
 * any order, and finish one phase before the next. Tasks never wait for each other. Two tasks that
 * run at the same time need different workers, numbered from 0 to `workers` - 1.
 *
 * A plan and its scratch live in `memory`, which needs no alignment or clean-up, and must not move.
 * The descriptor is copied, but not what it points to. A finished plan can run again on new tensor
 * and mask contents and key_indices, as long as lengths, offsets and the page table are unchanged,
 * and under `reproducible` the positions too. */
typedef struct lowtri_plan lowtri_plan;

LOWTRI_API lowtri_status lowtri_plan_size(const lowtri_context *context,
                                          const lowtri_attention *call, int64_t workers,
                                          size_t *bytes, lowtri_error *error);
LOWTRI_API lowtri_status lowtri_plan_init(const lowtri_context *context,
                                          const lowtri_attention *call, int64_t workers,
                                          void *memory, size_t bytes, lowtri_plan **plan,
                                          lowtri_error *error);
LOWTRI_API int64_t lowtri_plan_phases(const lowtri_plan *plan);
LOWTRI_API int64_t lowtri_plan_tasks(const lowtri_plan *plan, int64_t phase);
/* Hand tasks out in order: neighbours share K and V, and the longer ones among them come first.
 * Fails only for an index out of range. */
LOWTRI_API lowtri_status lowtri_plan_run(lowtri_plan *plan, int64_t phase, int64_t task,
                                         int64_t worker);

/* ---- The backward pass ----------------------------------------------------------------------- */

/* The gradients of a loss with respect to a call's tensors, each shaped like its tensor and in f32,
 * f16 or bf16. Leave out any output that you do not need; the others are overwritten whole. A key
 * or a bias that no row sees gets zero, and reaches no other gradient even as NaN. */
typedef struct lowtri_gradients {
    size_t size;
    lowtri_tensor d_out; /* input */
    const float *d_lse;  /* optional input */

    lowtri_tensor d_q, d_k, d_v;
    lowtri_tensor d_bias; /* summed over each axis that LOWTRI_STRIDED gives a stride of zero */
    float *d_sinks;
} lowtri_gradients;

/* `call` is that of the forward pass, with the `out` and `lse` that it wrote. Quantised, fp8 and
 * paged caches are refused. The three levels are those of attention, and give the same bits. */
LOWTRI_API lowtri_status lowtri_backward(lowtri_context *context, const lowtri_attention *call,
                                         const lowtri_gradients *gradients, lowtri_error *error);
LOWTRI_API lowtri_status lowtri_backward_on(lowtri_context *context, const lowtri_attention *call,
                                            const lowtri_gradients *gradients,
                                            const lowtri_runner *runner, lowtri_error *error);
LOWTRI_API lowtri_status lowtri_backward_plan_size(const lowtri_context *context,
                                                   const lowtri_attention *call,
                                                   const lowtri_gradients *gradients,
                                                   int64_t workers, size_t *bytes,
                                                   lowtri_error *error);
LOWTRI_API lowtri_status lowtri_backward_plan_init(const lowtri_context *context,
                                                   const lowtri_attention *call,
                                                   const lowtri_gradients *gradients,
                                                   int64_t workers, void *memory, size_t bytes,
                                                   lowtri_plan **plan, lowtri_error *error);

/* ---- KV caches ------------------------------------------------------------------------------- */

/* Converts new tokens to a cache's type and stores them so that they end at `cache_lens`: the same
 * array then serves the attention call. fp8 saturates at its largest finite value, and so do
 * the finite values of a block. */
typedef struct lowtri_append {
    size_t size;
    int64_t batch, kv_heads;
    int64_t tokens; /* new tokens per sequence, or in all when packed */
    int64_t keys;   /* the most that one sequence can hold */
    int64_t width;
    int64_t value_width; /* default: `width` */

    lowtri_tensor k, v;             /* [batch, kv_heads, tokens, width]: f32, f16 or bf16 */
    lowtri_tensor k_cache, v_cache; /* outputs; leave v and v_cache out when V is a view of K */

    const int32_t *cache_lens; /* [batch]: filled columns, the new tokens included */
    const int32_t *token_lens; /* optional, [batch]: how many of the new tokens are real */
    const int32_t *cu_seqlens; /* optional, [batch + 1]: k and v are packed; see lowtri_packed */
    const float *k_descale;    /* optional, [batch][kv_heads]: K is divided by this */
    const float *v_descale;
    lowtri_pages pages;
    int64_t *saturated; /* optional output: how many values fp8 or a block had no range for */
} lowtri_append;

LOWTRI_API lowtri_status lowtri_cache_append(const lowtri_context *context,
                                             const lowtri_append *call, lowtri_error *error);
/* That shares many tokens among the context's threads, if those have started; this, the host's. */
LOWTRI_API lowtri_status lowtri_cache_append_on(const lowtri_context *context,
                                                const lowtri_append *call,
                                                const lowtri_runner *runner, lowtri_error *error);

/* ---- Merging --------------------------------------------------------------------------------- */

/* Attention over some of the keys, computed without sinks. Rows with an LSE of -inf are ignored. */
typedef struct lowtri_part {
    lowtri_tensor out; /* [batch, heads, queries, value_width] */
    const float *lse;  /* [batch][heads][queries] */
} lowtri_part;

/* Joins parts over disjoint keys into attention over them all. */
typedef struct lowtri_merge {
    size_t size;
    int64_t batch, heads, queries, value_width;
    const lowtri_part *parts;
    int64_t part_count;
    const float *sinks; /* optional, [heads]; counted once */
    lowtri_tensor out;  /* overlaps no part */
    float *lse;         /* optional output */
} lowtri_merge;

LOWTRI_API lowtri_status lowtri_merge_parts(const lowtri_context *context, const lowtri_merge *call,
                                            lowtri_error *error);

/* ---- Inspection ------------------------------------------------------------------------------ */

typedef struct lowtri_row {
    int64_t sequence, head, query; /* `query` counts within the sequence */
} lowtri_row;

/* Writes the attention weights of the chosen rows to weights[row_count][keys], by the sequence's
 * own columns. Hidden and dropped keys get exactly zero. The data of v, out and lse may be NULL. */
LOWTRI_API lowtri_status lowtri_weights(lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_row *rows, int64_t row_count, float *weights,
                                        lowtri_error *error);

/* Totals over all sequences and heads. A tile is what the kernel computes or skips in one step:
 * some query rows, with the heads of a GQA group folded in, by some keys. */
typedef struct lowtri_counts {
    size_t size;
    int64_t allowed_pairs, forbidden_pairs;
    int64_t computed_pairs; /* those that may have weight, and the others that share their tiles */
    int64_t computed_tiles, skipped_tiles;
    int64_t shared_pairs; /* the computed ones whose keys are read once for several sequences */
} lowtri_counts;

/* Counts what lowtri_attend would do. The data of q, k, v and out may be NULL. Given a bias, it
 * reads Q and K if both are there, to leave out of the computed pairs those of weightless keys. */
LOWTRI_API lowtri_status lowtri_count(lowtri_context *context, const lowtri_attention *call,
                                      lowtri_counts *counts, lowtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
