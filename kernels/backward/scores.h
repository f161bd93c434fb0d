/* A panel against the tile at hand: its weights again, and the gradients of its scores. */
#ifndef LOWTRI_KERNELS_BACKWARD_SCORES_H
#define LOWTRI_KERNELS_BACKWARD_SCORES_H

#include "kernels/backward/state.h"

/* Unless it is current. `lane_keys` keys share a packed row. */
void pack_tile(const struct backward *state, const struct matrix *matrix, packer *pack,
               int lane_keys, struct packed_tile *packed) PER_SIMD(pack_tile);

/* Finds the maxima and sums of a panel's vague rows anew, over all their keys. */
void measure_weights(const struct backward *state, struct gradient_panel *panel)
    PER_SIMD(measure_weights);

/* Leaves the weights after dropout, and the gradients of the scores that the bias was added to.
 * Both are zero for a hidden pair. */
void differentiate_scores(struct backward *state, struct gradient_panel *panel,
                          struct tile_buffers buffers) PER_SIMD(differentiate_scores);

/* The same for the first of two sweeps, which also adds them to the panel's sums. */
void differentiate_and_sum(struct backward *state, struct gradient_panel *panel,
                           struct tile_buffers buffers) PER_SIMD(differentiate_and_sum);

/* Takes those gradients back through the softcap. */
void undo_softcap(const struct backward *state, const struct gradient_panel *panel,
                  struct tile_buffers buffers) PER_SIMD(undo_softcap);

#endif
