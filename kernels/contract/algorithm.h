/* The tables of algorithms and engines, and what the planner needs to know of each. */
#ifndef LOWTRI_KERNELS_CONTRACT_ALGORITHM_H
#define LOWTRI_KERNELS_CONTRACT_ALGORITHM_H

#include <stdbool.h>
#include <stddef.h>

#include "lowtri.h"

/* Each is defined as NAME_algorithm. dispatch/profile/crossovers.c chooses among them. */
#define FOR_EACH_ALGORITHM(X) \
    X(decode, ALGORITHM_DECODE) X(few_rows, ALGORITHM_FEW_ROWS) X(prefill, ALGORITHM_PREFILL)

#define ALGORITHM_ID(name, id) id,
enum algorithm_id { FOR_EACH_ALGORITHM(ALGORITHM_ID) ALGORITHM_COUNT };

/* What the two products multiply in, slowest first. */
enum engine_id { ENGINE_F32, ENGINE_INT16, ENGINE_BF16, ENGINE_INT8, ENGINE_COUNT };

/* One sequence, by its own live lengths: nothing here depends on the batch or the threads. */
struct problem {
    lowtri_type query_type, key_type;
    bool allows_bf16_dot; /* by its types and precision */
    int32_t width, value_width;
    int64_t kv_heads, group;
    int64_t queries, keys;
    bool allows_int16_dot, allows_int8_dot;
    int64_t typical_keys; /* within reach of its middle query; zero if that is not known */
};

static inline int64_t folded_rows(const struct problem *problem) {
    return problem->queries * problem->group;
}

enum {
    TILE_STEP = 64, /* tuned tiles are positive multiples of this */
    MAX_QUERY_TILE = 1024,
    MAX_KEY_TILE = 512,
};

struct job;

/* Any algorithm can compute any problem. */
struct algorithm {
    enum algorithm_id id;
    int query_tile, key_tile; /* the most rows in a job, and the keys in a tile; zero if tuned */
    int row_step;             /* jobs start at multiples of this many rows */
    int set_rows;             /* the rows that are classified and computed together */
    int half_set_rows;        /* a set may be cut in two here; zero if never */
    int key_grain;            /* a tile is trimmed to multiples of this many keys */
    int most_heads;           /* KV heads in a job */
    int least_part_keys;      /* keys are split over jobs in parts of at least this many */

    /* It reads each key once, from memory. Its jobs are then short, it prefetches by a count of
     * keys, a job's heads share their tiles and so their masks, and it reads so little of a dense
     * mask that scanning one would not pay. */
    bool streams_cache;

    /* Enough for any job with the same views and method, and no more rows or heads. */
    size_t (*scratch_bytes)(const struct job *job);
    void (*attend)(const struct job *job, void *scratch);
};

#endif
