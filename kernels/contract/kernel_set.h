/* What one ISA offers. Dispatch, the tests, the tuner and the benchmarks all go through this. */
#ifndef LOWTRI_KERNELS_CONTRACT_KERNEL_SET_H
#define LOWTRI_KERNELS_CONTRACT_KERNEL_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lowtri.h"

/* Raise this when a change to the kernels makes recorded tunings stale. */
#define LOWTRI_KERNEL_REVISION 1

struct dense_mask;
struct job;
struct row_output;
struct row_total;

/* One step of a kernel, for inspection. Row r is query r / group of the KV head's query head
 * r % group. */
struct computed_tile {
    int64_t sequence, kv_head;
    int64_t first_row, row_count;
    int64_t first_key, key_count; /* trimmed to the keys that are computed */
    int64_t computed_pairs, allowed_pairs;
};

typedef void tile_visitor(void *visitor, const struct computed_tile *tile);

/* Every function expects the mode of kernels/contract/float_mode.h. Scratch and rows of floats are
 * aligned to a cache line, and such rows have room for a whole number of vectors. */
struct kernel_set {
    const char *name;
    int lanes;         /* floats in a vector */
    int panel_rows;    /* rows that the prefill kernel computes together */
    int decode_rows;   /* up to this many folded rows, the decode kernel is the faster */
    bool has_bf16_dot; /* prefill can multiply in bf16 */
    int int8_columns;  /* decode can multiply in int8 if the width is a multiple; zero if never */

    /* Enough for any job with the same call and method, and no more rows or heads. */
    size_t (*scratch_bytes)(const struct job *job);
    void (*attend)(const struct job *job, void *scratch);
    /* Summarises one row of a mask. */
    void (*scan_mask)(const struct dense_mask *mask, const char *entries, int64_t key_count,
                      uint8_t *summary);

    /* Adds `part` to a total whose `top` is already the highest of all its parts. */
    void (*add_part)(struct row_total *total, const struct row_total *part, int64_t width);
    void (*finish_row)(const struct row_total *total, const struct row_output *output);

    /* Between floats and a row of `tensor`, in its type and element stride. */
    void (*widen_row)(float *floats, const lowtri_tensor *tensor, const char *row, int64_t width);
    void (*narrow_row)(char *row, const lowtri_tensor *tensor, const float *floats, int64_t width);

    /* For a decoding job of one row. Only the entries of visible keys are written. */
    void (*weigh_row)(const struct job *job, void *scratch, float *weights);
    void (*visit_tiles)(const struct job *job, tile_visitor *visit, void *visitor);
};

#endif
