/* The kernels of one tier. */
#ifndef LOWTRI_KERNELS_CONTRACT_KERNEL_SET_H
#define LOWTRI_KERNELS_CONTRACT_KERNEL_SET_H

#include "kernels/contract/algorithm.h"
#include "kernels/contract/variants.h"

/* Raise this when a change to the kernels makes recorded tunings stale. */
#define LOWTRI_KERNEL_REVISION 2
/* Tunings of prefill still hold from this one on. */
#define OLDEST_PREFILL_REVISION 1

struct backward_kernels;
struct decode_engine;
struct dense_mask;
struct range;
struct row_output;
struct softmax_state;

/* One tile of one set of rows, for inspection. Rows are folded, as in a job. */
struct computed_tile {
    int64_t sequence, kv_head;
    int64_t first_row, row_count;
    int64_t first_key, key_count; /* trimmed to the keys that are computed */
    int64_t computed_pairs, allowed_pairs;
};

typedef void tile_visitor(void *visitor, const struct computed_tile *tile);

/* Prefill's two products, which kernels/prefill/engine.h describes. */
struct engine {
    const struct qk_engine *qk;
    const struct pv_engine *pv;
    const struct backward_engine *backward; /* NULL if it serves only the forward pass */
};

/* The products of the stream, which kernels/stream/state.h describes. */
enum stream_engine_id {
    STREAM_DECODE,   /* f32, widened in registers */
    STREAM_FEW_ROWS, /* f32, through a panel */
    STREAM_ORDERED,  /* f32, summed in prefill's order */
    STREAM_INT8,
    STREAM_ENGINE_COUNT,
};

/* Every function expects the mode of float_mode.h. Scratch and rows of floats are aligned to a
 * cache line, and such rows have room for a whole number of vectors. */
struct kernel_set {
    const char *name;
    int lanes; /* floats in a vector */
    const struct algorithm *algorithms[ALGORITHM_COUNT];

    const struct thresholds *thresholds;

    /* NULL for what the tier lacks. */
    struct engine prefill_engines[ENGINE_COUNT];
    const struct decode_engine *stream_engines[STREAM_ENGINE_COUNT];
    const struct backward_kernels *backward;
    /* If prefill's bf16 and int8 use AMX's tiles, this serves a process that is refused them. */
    const struct kernel_set *without_tiles;

    /* In place of an algorithm's own two, if the method has a `list_algorithm`. */
    size_t (*listing_scratch_bytes)(const struct job *job);
    void (*attend_with_lists)(const struct job *job, void *scratch);

    /* Summarises the mask words that hold any of `columns`, in a row of `key_count` entries,
     * and adds them to the summary's WHOLE_ROW. */
    void (*scan_mask)(const struct dense_mask *mask, const char *entries, struct range columns,
                      int64_t key_count, uint8_t *summary);

    /* Adds `part` to a state whose `max` is already the highest of all its parts. */
    void (*add_part)(struct softmax_state *state, const struct softmax_state *part, int64_t width);
    void (*finish_row)(const struct softmax_state *state, const struct row_output *output);

    /* Between floats and a row of `tensor`, in its type and element stride. */
    void (*widen_row)(float *floats, const lowtri_tensor *tensor, const char *row, int64_t width);
    void (*narrow_row)(char *row, const lowtri_tensor *tensor, const float *floats, int64_t width);

    /* For a decode job of one row. Only the entries of visible keys are written. */
    void (*weigh_row)(const struct job *job, void *scratch, float *weights);
    void (*visit_tiles)(const struct job *job, tile_visitor *visit, void *visitor);
};

static inline bool prefills_in(const struct kernel_set *kernels, enum engine_id engine) {
    return kernels->prefill_engines[engine].qk != NULL;
}

#endif
