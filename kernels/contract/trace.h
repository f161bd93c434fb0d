/* What the kernels really did in a call, counted where the work is done. Tests ask for it. */
#ifndef LOWTRI_KERNELS_CONTRACT_TRACE_H
#define LOWTRI_KERNELS_CONTRACT_TRACE_H

#include "kernels/contract/algorithm.h"

struct kernel_trace {
    int64_t classified_tiles, tiles;              /* looked at for a row set, and computed */
    int64_t pairs[ALGORITHM_COUNT][ENGINE_COUNT]; /* of a query and a key, multiplied in QK */
    int64_t listed_pairs;                         /* over lists of keys, and in no other counter */
    int64_t listed_starts;                        /* of streams over a list */
    int64_t backward_pairs[ENGINE_COUNT];
    int64_t rescored_pairs[ENGINE_COUNT]; /* of those, handed to this finer engine's QK */
    int64_t mask_words;                   /* read from dense masks to classify tiles */
    int64_t bounded_heads;                /* passes over Q and K, to prove keys weightless */

    /* Of the stream. */
    int64_t stream_starts, prefetched_bytes;
    int64_t unrolled_tiles, two_stream_tiles;
};

/* Jobs on several threads share a trace, and most calls have none. */
#define TRACE(trace, counter, amount)                                                     \
    do {                                                                                  \
        if (trace) (void)__atomic_fetch_add(&(trace)->counter, amount, __ATOMIC_RELAXED); \
    } while (0)

#endif
