/* 32 registers of 4 floats. portable/sizes.h describes the sizes. */
#ifndef LOWTRI_KERNELS_SIMD_NEON_SIZES_H
#define LOWTRI_KERNELS_SIMD_NEON_SIZES_H

enum {
    LANES = 4,
    PANEL_VECTORS = 4,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    PANEL_SUMS = 16,
    DECODE_TILE_ROWS = 8,
};

#define OWN_THRESHOLDS neon_thresholds

#endif
