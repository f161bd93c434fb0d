/* What the backward pass adds to one of prefill's engines, whose QK gives it S and dP.
 *
 * dQ, dK and dV are sums of rows of K, Q and dO: the *addends*. An addend that is not finite counts
 * as zero, lest it reach what it is hidden from as 0 * NaN. The weights carry it to the rest. */
#ifndef LOWTRI_KERNELS_BACKWARD_ENGINE_H
#define LOWTRI_KERNELS_BACKWARD_ENGINE_H

#include "kernels/contract/backward.h"
#include "kernels/prefill/engine.h"

enum {
    BAND_PANELS = BAND_ROWS / PANEL_ROWS,
    TILE_FLOATS = BACKWARD_KEY_TILE * PANEL_ROWS,
    SPARE_PAIRS = BACKWARD_KEY_TILE * BAND_ROWS / 2,
};

/* A panel's Q or dO, both ways. */
struct panel_operand {
    alignas(CACHE_LINE) float units[PANEL_ROWS]; /* of addends that are integers */
    float spikes[MOST_SPIKES][PANEL_ROWS];       /* what was taken out of those, or zero */
    int32_t spike_columns[MOST_SPIKES][PANEL_ROWS];
    float *lanes;   /* [step][row], for QK */
    float *addends; /* [run of PANEL_ROWS columns][row][column] */
};

/* sums[key][column] += weights[key][row] * addends[row][column], over some panels of a band. Lanes
 * run along the columns, so no sum goes across them. */
struct band_product {
    float *sums; /* at the tile's origin */
    int64_t stride, width;
    struct range keys; /* from that origin */
    struct prefetcher *ahead;
    int panel_count;
    struct band_share {
        const float *weights;
        const struct panel_operand *operand;
        int row_count;
    } panels[BAND_PANELS];
};

/* The products leave their weights as they are. `spare` has room for SPARE_PAIRS lanes. */
struct backward_engine {
    const struct pv_engine *pv; /* whose layout the addends of dQ have */
    /* One vector of a panel's addends, from floats that are padded_stride(width) apart and that it
     * may change. The vectors come in order. */
    void (*pack_vector)(struct panel_operand *operand, int first_row, float *floats, int64_t width);
    packer *pack_addends; /* K, for dQ */
    panel_multiply *add_keys;
    void (*add_band)(const struct band_product *product, float *spare);
};

extern const struct backward_engine f32_backward PER_SIMD(f32_backward), int16_backward
    PER_DOTS(int16_backward);

INLINE vec zero_unless_finite(vec x) {
    return (vec)((vec_i32)x & ((vec_i32)vec_abs(x) < 0x7f800000));
}

/* Where a vector of an addend's columns lies, when a run has `rows` rows. */
INLINE float *addend_at(const struct panel_operand *operand, int rows, int row, int64_t column) {
    const int64_t within = column % PANEL_ROWS;
    return operand->addends + (column - within) * rows + row * PANEL_ROWS + within;
}

#endif
