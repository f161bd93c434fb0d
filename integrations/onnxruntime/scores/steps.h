/* Attention step by step as a graph spells it, on a block of rows at a time. The runtime cannot
 * take a node back, so this serves the shapes and rows that the library cannot, or is slower on. */
#pragma once

#include "scores/terms.h"

enum { MOST_BLOCK_ROWS = 256 };

/* Some queries of one head. */
struct block {
    int64_t batch, head, count;
    int32_t queries[MOST_BLOCK_ROWS];
};

/* What vector/ offers, once for each ISA. */
struct vector_steps {
    int64_t (*scratch_floats)(const lowtri_attention *call, int64_t rows);
    /* Returns whether a row that sees some key came out as NaN or infinity. */
    bool (*attend_block)(const struct scored_call *scored, const struct block *block,
                         float *scratch);
    /* Writes a row's terms as one bias, and returns the highest score that it misstates: that of a
     * filled key, which it hides, or of a key whose addends would round otherwise in the graph's
     * order. If such a key is likely to have weight, it hides the whole row and returns infinity.
     */
    float (*fold_row)(const struct scored_call *scored, int64_t batch, int64_t head, int64_t query,
                      float *bias);
};

const struct vector_steps *vector_steps_of(const struct run *run);

/* Of the rows that are chosen, as [batch][heads][queries], or else all. Returns as attend_block. */
bool attend_by_steps(struct run *run, const struct scored_call *given, const bool *is_chosen);
