/* What decode offers beside its row in the table of algorithms. */
#ifndef LOWTRI_KERNELS_STREAM_DECODE_H
#define LOWTRI_KERNELS_STREAM_DECODE_H

#include "kernels/stream/state.h"

/* Decode's stream and softmax around an algorithm's f32 products, or the tier's int8 ones. */
void decode_with(const struct decode_engine *engine, const struct job *job, void *scratch)
    PER_SIMD(decode_with);
size_t decode_scratch_bytes(const struct decode_engine *engine, const struct job *job)
    PER_SIMD(decode_scratch_bytes);
enum offer stream_offers(const struct kernel_set *kernels, enum engine_id engine,
                         const struct problem *problem) PER_SIMD(stream_offers);

/* The sizes of an algorithm that runs so. Each part starts on a cold cache and has to be merged,
 * so parts are long. */
#define STREAMING_ALGORITHM                                                            \
    .query_tile = MAX_SET_ROWS, .key_tile = DECODE_KEY_TILE, .row_step = MAX_SET_ROWS, \
    .set_rows = MAX_SET_ROWS, .key_grain = LANES, .most_heads = MAX_JOB_HEADS,         \
    .least_part_keys = 512, .streams_cache = true, .offers = stream_offers

INLINE bool streams_in_int8(const struct kernel_set *kernels, const struct problem *problem) {
    return problem->allows_int8_dot && stream_offers(kernels, ENGINE_INT8, problem) == OFFERED;
}

/* Whether prefill beats both algorithms that stream, even on rows that either would take. */
INLINE bool is_for_prefill(const struct kernel_set *kernels, const struct problem *problem) {
    const int64_t rows = folded_rows(problem);
    /* Over a tile of keys or less, the work for each row outweighs the products, and prefill does
     * that work for a vector of rows at once. Its lanes must be three quarters full. */
    if (problem->queries > 1 && problem->keys <= TILE_STEP && 4 * rows >= 3 * round_up(rows, LANES))
        return true;
    if (rows < 16 || streams_in_int8(kernels, problem)) return false;
    return rows % LANES == 0 || (problem->allows_bf16_dot && prefills_in(kernels, ENGINE_BF16));
}

/* The weights of a job of one row. Only the entries of visible keys are written. */
void weigh_row(const struct job *job, void *scratch, float *weights) PER_SIMD(weigh_row);

#endif
