/* The sizes that follow from a tier's registers. The other folders define the same ones. */
#ifndef LOWTRI_KERNELS_SIMD_PORTABLE_SIZES_H
#define LOWTRI_KERNELS_SIMD_PORTABLE_SIZES_H

enum {
    LANES = 4,
    PANEL_VECTORS = 2, /* across the prefill register tile */
    PANEL_ROWS = PANEL_VECTORS * LANES,
    PANEL_SUMS = 8,       /* the most accumulators in any register tile */
    DECODE_TILE_ROWS = 4, /* the most rows in a decode register tile */
};

#define OWN_THRESHOLDS portable_thresholds /* of contract/variants.h */

#endif
