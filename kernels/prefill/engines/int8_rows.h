/* The rows that QK in int8 reads, in every algorithm. K keeps its own blocks, and Q is quantised in
 * the same ones, which costs about 5e-3 of a score's spread.
 *
 * A packed row holds the quads of all its blocks, then their scales. One of Q goes on with what
 * each block's sum starts from, to undo KEY_BIAS. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_INT8_ROWS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_INT8_ROWS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/formats.h"

enum { BLOCK_STEPS = QUANT_BLOCK / 4 };

INLINE int64_t blocks_in(int64_t width) {
    return units_in(LOWTRI_Q8_0, width);
}

/* Each is the lanes that one block has in the parts before it. */
enum int8_part { SCALES_PART = BLOCK_STEPS, STARTS_PART, END_OF_PARTS };

INLINE int64_t lanes_before(enum int8_part part, int64_t width) {
    return (int64_t)part * blocks_in(width);
}

/* `packed` may be `query` itself. A block that is not finite gets a scale of NaN. */
void quantise_query(float *packed, const float *query, int64_t width) PER_TIER(quantise_query);

#endif
