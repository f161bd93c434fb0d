/* The sizes that follow from a tier's registers. The other folders define the same ones. */
#ifndef LOWTRI_KERNELS_SIMD_PORTABLE_SIZES_H
#define LOWTRI_KERNELS_SIMD_PORTABLE_SIZES_H

enum {
    LANES = 4,
    PANEL_VECTORS = 2, /* across the prefill register tile */
    PANEL_ROWS = PANEL_VECTORS * LANES,
    PANEL_SUMS = 8,       /* the most accumulators in that tile */
    DECODE_STEP_ROWS = 2, /* rows in the decode register tile */
    /* With more folded rows than this, packing K and V pays, and prefill is the faster. On x86 that
     * is a vector and a half of rows. */
    DECODE_ROWS = 6,
};

#endif
