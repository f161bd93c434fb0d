/* dK and dV, which sum over rows. Lanes run along the width, so no sum goes across them. */
#ifndef LOWTRI_KERNELS_BACKWARD_KEY_SUMS_H
#define LOWTRI_KERNELS_BACKWARD_KEY_SUMS_H

#include "kernels/backward/state.h"

/* sums[key][column] += scalars[key][row] * rows[row][column], over some panels of a band. */
struct band_product {
    float *sums; /* at the tile's origin */
    int64_t stride, width;
    struct range keys; /* from that origin */
    int panel_count;
    struct band_share {
        const float *scalars, *rows;
        int row_count;
    } panels[BAND_PANELS];
};

void add_band(const struct band_product *product) PER_SIMD(add_band);

void write_key_sums(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *parts, int64_t part_count) PER_SIMD(write_key_sums);

#endif
