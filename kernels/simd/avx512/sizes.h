/* 32 registers of 16 floats. portable/sizes.h describes the sizes. */
#ifndef LOWTRI_KERNELS_SIMD_AVX512_SIZES_H
#define LOWTRI_KERNELS_SIMD_AVX512_SIZES_H

enum {
    LANES = 16,
    PANEL_VECTORS = 4,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    PANEL_SUMS = 24,
    DECODE_TILE_ROWS = 8,
};

#define OWN_THRESHOLDS avx512_thresholds

#endif
