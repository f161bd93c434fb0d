/* Transposing 16-bit elements before they are widened, on a tier where that pays. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_HALVES_H
#define LOWTRI_KERNELS_SIMD_COMMON_HALVES_H

#define TRANSPOSES_HALVES 0

#endif
