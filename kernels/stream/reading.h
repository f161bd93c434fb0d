/* Decode's passage through the cache: which rows are read, in what order, and what is prefetched.
 *
 * The order is a tile's K, its V, then the next tile's K. Each goes in slices that stay in L1, and
 * the job's heads take turns at every slice, so a token-major cache is read nearly in sequence. */
#ifndef LOWTRI_KERNELS_STREAM_READING_H
#define LOWTRI_KERNELS_STREAM_READING_H

#include "kernels/stream/state.h"

/* Nothing has fetched a job's first keys ahead of time, so this asks for them all at once. */
void prefetch_first_keys(const struct decode *state) PER_SIMD(prefetch_first_keys);

/* QK of every head over the tile. It also lists the rows that PV then reads. */
void stream_keys(const struct decode *state) PER_SIMD(stream_keys);
void stream_values(const struct decode *state) PER_SIMD(stream_values);

#endif
