/* Decode's passage through the cache: which rows are read, and in what order.
 *
 * The order is a tile's K, its V, then the next tile's K. Each goes in slices that stay in L1, and
 * the job's heads take turns at every slice, so a token-major cache is read nearly in sequence. */
#ifndef LOWTRI_KERNELS_STREAM_READING_H
#define LOWTRI_KERNELS_STREAM_READING_H

#include "kernels/stream/state.h"

/* Sets the job's slices and its lead. */
void choose_reading(struct decode *state) PER_SIMD(choose_reading);

/* QK of every head over the tile. It also lists the rows that PV then reads. */
void stream_keys(struct decode *state) PER_SIMD(stream_keys);
void stream_values(struct decode *state) PER_SIMD(stream_values);

#endif
