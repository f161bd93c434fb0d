/* Score rules and online softmax on one head's tile, with the keys along the lanes. */
#ifndef LOWTRI_KERNELS_STREAM_SOFTMAX_H
#define LOWTRI_KERNELS_STREAM_SOFTMAX_H

#include "kernels/stream/state.h"

/* Turns products into final scores, with -inf for what is hidden. */
void apply_score_rules(const struct decode *state, const struct decode_head *head)
    PER_SIMD(apply_score_rules);

/* Turns the scores into weights, and updates each row's maximum and sums. */
void softmax_rows(const struct decode *state, const struct decode_head *head)
    PER_SIMD(softmax_rows);

/* Adds the tile's PV to each row's values, and clears it for the next tile. */
void add_tile_values(const struct decode *state, const struct decode_head *head)
    PER_SIMD(add_tile_values);

#endif
