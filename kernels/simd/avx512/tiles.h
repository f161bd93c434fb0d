/* AMX's eight tile registers. A tile's number must be a literal.
 *
 * These are in assembly because gcc's intrinsics do not tell it that they touch memory. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_TILES_H
#define LOWTRI_KERNELS_SIMD_AVX512_TILES_H

#include "tile_shapes.h"

#define TILES_CONFIGURE(shapes) __asm__ volatile("ldtilecfg %0" : : "m"(*(shapes)))
#define TILES_RELEASE() __asm__ volatile("tilerelease")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)

/* Rows are `stride` floats apart. */
#define TILE_LOAD(tile, first, stride)                    \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile   \
                     :                                    \
                     : "r"(first), "r"((int64_t)(stride)) \
                     : "memory")
#define TILE_STORE(tile, first, stride)                     \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" \
                     :                                      \
                     : "r"(first), "r"((int64_t)(stride))   \
                     : "memory")

/* sums[i][j] += left[i][step] . right[step][j], where each lane is a pair of bf16. */
#define TILE_MULTIPLY(sums, left, right) \
    __asm__ volatile("tdpbf16ps %%tmm" #right ", %%tmm" #left ", %%tmm" #sums : :)

#endif
