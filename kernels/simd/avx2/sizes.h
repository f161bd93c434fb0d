/* 16 registers of 8 floats. portable/sizes.h describes the sizes. */
#ifndef LOWTRI_KERNELS_SIMD_AVX2_SIZES_H
#define LOWTRI_KERNELS_SIMD_AVX2_SIZES_H

enum {
    LANES = 8,
    PANEL_VECTORS = 2,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    PANEL_SUMS = 12,
    DECODE_TILE_ROWS = 6,
};

#define OWN_THRESHOLDS avx2_thresholds

#endif
