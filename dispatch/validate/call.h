/* A call that has passed validation. */
#ifndef LOWTRI_DISPATCH_VALIDATE_CALL_H
#define LOWTRI_DISPATCH_VALIDATE_CALL_H

#include "dispatch/validate/tensor.h"
#include "kernels/contract/job.h"

struct call {
    lowtri_attention args; /* with its defaults filled in and every stride explicit */
    struct query_view query;
    struct cache_view cache;
    struct mask_view mask;
    struct score_view score;
    struct output_view output;
    int64_t most_queries, most_keys; /* in any sequence, which are the extents of the masks */
    bool has_one_cache;              /* for all its sequences, by a batch stride of zero */
};

struct kernel_set;

/* Fills the views from `args`. The kernels round mask_below to the bias's type. */
void lowtri_make_views(struct call *call, const struct kernel_set *kernels);

/* For these two, `args` needs only its defaults filled in. */
struct position_rules lowtri_position_rules(const lowtri_attention *args);
struct sequence lowtri_sequence_at(const lowtri_attention *args, int64_t index);

/* Of Q, and of K if it is not paged. */
static inline struct extents lowtri_query_extents(const lowtri_attention *args) {
    return (struct extents){args->cu_seqlens_q ? 1 : args->batch, args->heads, args->queries,
                            args->width};
}

static inline struct extents lowtri_key_extents(const lowtri_attention *args) {
    return (struct extents){args->cu_seqlens_k ? 1 : args->batch, args->kv_heads, args->keys,
                            args->width};
}

/* A job of one head, with no rows or keys yet. */
static inline struct job job_in(const struct call *call, const struct sequence *sequence,
                                struct method method) {
    return (struct job){
        .query = &call->query,
        .cache = &call->cache,
        .mask = &call->mask,
        .score = &call->score,
        .output = &call->output,
        .sequence = sequence,
        .method = method,
        .head_count = 1,
        .part_count = 1,
    };
}

#endif
