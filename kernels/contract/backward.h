/* The backward pass, as dispatch sees it. Its jobs read the output and LSE that forward wrote. */
#ifndef LOWTRI_KERNELS_CONTRACT_BACKWARD_H
#define LOWTRI_KERNELS_CONTRACT_BACKWARD_H

#include "kernels/contract/job.h"

enum {
    BACKWARD_KEY_TILE = 64,
    BAND_ROWS = 64, /* dK and dV are summed over this many rows at once; a job starts at a band */
};

/* A weight is exp(score - max) * factor, and its score's gradient is the weight times dP - delta.
 */
struct row_statistics {
    float max, factor, delta;
};

/* The gradients of a call's tensors. Any but `out` may have no data. */
struct gradient_view {
    struct matrix out, q, k, v;
    lowtri_tensor bias;
    float *sinks;
    /* These are laid out alike. The plan has statistics only if the bias or the sinks need them. */
    const float *lse, *forward_lse;
    struct row_statistics *statistics;
};

/* Whether forward's output and LSE are coarser than f32, so that kernels/backward/correction.h
 * must make up for their errors. */
INLINE bool corrects_rows(const struct job *job) {
    const lowtri_precision precision = job->score->precision;
    return job->query->q.tensor.type != LOWTRI_F32 || job->output->out.tensor.type != LOWTRI_F32 ||
           precision == LOWTRI_PRECISION_HALF || precision == LOWTRI_PRECISION_FAST;
}

/* What such a job keeps of each pair between its two sweeps. */
INLINE int64_t kept_floats_per_pair(const struct job *job) {
    return !corrects_rows(job) ? 0 : job->score->softcap != 0 ? 3 : 2;
}

INLINE bool wants_qkv(const struct gradient_view *gradients) {
    return gradients->q.tensor.data || gradients->k.tensor.data || gradients->v.tensor.data;
}

INLINE const float *lse_of(const struct sequence *sequence, const struct output_view *output,
                           int64_t head, int64_t query) {
    return sequence->lse + head * output->lse_head_stride + query;
}

INLINE float lse_gradient(const struct gradient_view *gradients, const float *forward_lse) {
    return gradients->lse ? gradients->lse[forward_lse - gradients->forward_lse] : 0;
}

INLINE struct row_statistics *statistics_of(const struct gradient_view *gradients,
                                            const float *forward_lse) {
    return gradients->statistics + (forward_lse - gradients->forward_lse);
}

/* dK and dV of one KV head, summed over some of its rows. A tile is cleared when a row first sees
 * it, so the memory of the others is never touched. */
struct key_sums {
    bool *is_touched; /* [tile] */
    float *floats;    /* [key][stride]: dK, then dV from `value_start` on */
    int64_t value_start, stride;
    bool is_in_output; /* dK and dV are f32, and stand in for `floats` */
};

INLINE int64_t key_sum_stride(const struct cache_view *cache) {
    return round_up(cache->k.width, MAX_LANES) + round_up(cache->v.width, MAX_LANES);
}

INLINE struct key_sums lay_out_key_sums(const struct cache_view *cache, int64_t keys,
                                        struct arena *arena) {
    const int64_t tiles = divide_up(keys, BACKWARD_KEY_TILE);
    struct key_sums sums = {.value_start = round_up(cache->k.width, MAX_LANES),
                            .stride = key_sum_stride(cache)};
    sums.is_touched = arena_take(arena, (size_t)tiles);
    sums.floats =
        arena_take(arena, (size_t)(tiles * BACKWARD_KEY_TILE * sums.stride) * sizeof(float));
    return sums;
}

/* A block of the bias's gradient. A stride of zero sums over that axis. */
struct bias_sums {
    double *entries;
    int64_t first_head, first_query, first_key;
    int64_t head_stride, query_stride, key_stride;
};

struct backward_kernels {
    size_t (*scratch_bytes)(const struct job *job); /* for as many rows and keys, or fewer */
    /* Writes dQ and the statistics of the job's rows. Their share of dK and dV is summed from zero
     * and then added, so it may as well go to empty sums that are added later. */
    void (*differentiate)(const struct job *job, const struct gradient_view *gradients,
                          const struct key_sums *sums, void *scratch);
    /* Adds one tile of `part` to `sums`. */
    void (*add_key_sums)(const struct job *job, const struct gradient_view *gradients,
                         const struct key_sums *sums, const struct key_sums *part, int64_t tile);
    /* Writes dK and dV for some keys of the job's sequence. */
    void (*write_key_sums)(const struct job *job, const struct gradient_view *gradients,
                           const struct key_sums *sums, struct range keys);
    /* Reads the statistics. */
    void (*add_to_bias)(const struct job *job, const struct gradient_view *gradients,
                        const struct bias_sums *sums, void *scratch);
};

#endif
