/* The work that dispatch hands to a kernel. */
#ifndef LOWTRI_KERNELS_CONTRACT_JOB_H
#define LOWTRI_KERNELS_CONTRACT_JOB_H

#include "kernels/contract/kernel_set.h"
#include "kernels/contract/softmax_state.h"
#include "kernels/contract/trace.h"
#include "kernels/contract/variants.h"

_Static_assert(TILE_STEP % MASK_WORD_KEYS == 0, "a tile starts at a mask word");

enum { MOST_LISTED_HEADS = 4 }; /* that stream one list together, if they lie apart */

/* How a sequence is computed. */
struct method {
    const struct kernel_set *kernels;
    const struct algorithm *algorithm;
    const struct algorithm *list_algorithm; /* for scattered keys; NULL if none are listed */
    enum engine_id engine;
    bool computes_hidden;  /* no tile is skipped or trimmed */
    bool skips_weightless; /* keys that a finite bias leaves no weight */
    bool is_reproducible;  /* every sum goes in prefill's order */
    bool prefetch;
    bool heads_only_share_lists; /* where keys are not listed, a job's heads go one by one */
    bool reads_list;
    struct variants variants;
    int32_t key_tile;
    int32_t tile_origin; /* tiles start at multiples of `key_tile` from this column, at most zero */
};

/* Some rows of one KV head against some keys. Rows are folded: row r is query r / group of the KV
 * head's query head r % group, so that neighbouring rows see nearly the same keys. */
struct job {
    const struct query_view *query;
    const struct cache_view *cache;
    const struct mask_view *mask;
    const struct score_view *score;
    const struct output_view *output;
    const struct sequence *sequence;

    struct method method;
    int64_t kv_head;
    int64_t head_count; /* of neighbouring KV heads */
    struct range rows, keys;
    struct softmax_state *parts; /* if set, rows go here unfinished, and not to the output */
    int64_t parts_per_head;
    /* A job that streams may take neighbouring parts, which are `rows_per_part` apart there. Its
     * keys are then cut at `first_cut`, and again after every `part_keys`. */
    int64_t part_count, first_cut, part_keys, rows_per_part;
    struct kernel_trace *trace; /* may be NULL */
};

/* The share of one of a job's KV heads. */
INLINE struct job job_of_head(const struct job *job, int64_t index) {
    struct job share = *job;
    share.kv_head += index;
    share.head_count = 1;
    if (job->parts)
        share.parts = state_at(job->parts, index * job->parts_per_head, job->cache->v.width);
    return share;
}

INLINE struct job job_of_part(const struct job *job, int64_t index) {
    struct job part = *job;
    const int64_t cut = job->first_cut + index * job->part_keys;
    part.part_count = 1;
    if (index < job->part_count - 1) part.keys.end = min64(part.keys.end, cut);
    if (index == 0) return part;
    part.keys.begin = max64(part.keys.begin, cut - job->part_keys);
    if (job->parts)
        part.parts = state_at(job->parts, index * job->rows_per_part, job->cache->v.width);
    return part;
}

INLINE float descale(const float *factors, const struct job *job) {
    return factors ? factors[job->sequence->index * job->cache->kv_heads + job->kv_head] : 1;
}

/* What q.k is multiplied by. It is folded into Q where that costs no precision. */
INLINE float score_scale(const struct job *job) {
    return job->score->scale * descale(job->cache->k_descale, job);
}

/* What the weighted sum of V's stored values is multiplied by. */
INLINE float value_scale(const struct job *job) {
    return descale(job->cache->v_descale, job) * job->score->dropout.scale;
}

INLINE float sink_of(const struct job *job, int64_t head) {
    return job->score->sinks ? job->score->sinks[head] : -__builtin_inff();
}

INLINE struct row_output output_of(const struct job *job, int64_t head, int64_t query) {
    const struct matrix *out = &job->output->out;
    const struct sequence *sequence = job->sequence;
    return (struct row_output){
        .matrix = out,
        .address = row_address(&out->tensor, sequence->index, head, sequence->first_query + query),
        .lse = sequence->lse ? sequence->lse + head * job->output->lse_head_stride + query : NULL,
        .sink = sink_of(job, head),
        .scale = value_scale(job),
    };
}

#endif
