/* What a backward job keeps while it runs. docs/architecture.md gives the five products. */
#ifndef LOWTRI_KERNELS_BACKWARD_STATE_H
#define LOWTRI_KERNELS_BACKWARD_STATE_H

#include "kernels/contract/backward.h"
#include "kernels/prefill/panel.h"

enum { BAND_PANELS = BAND_ROWS / PANEL_ROWS, TILE_FLOATS = BACKWARD_KEY_TILE * PANEL_ROWS };

/* Q is scaled as for its scores, and dO by what forward multiplied the output by. */
struct gradient_panel {
    /* A weight is exp(score - maximum) times its row's factor. `values` holds dQ. */
    struct panel panel;
    alignas(CACHE_LINE) float factors[PANEL_ROWS];
    float deltas[PANEL_ROWS]; /* dO . O - dLSE */
    float *out_gradients;     /* [value_width][row] */
    /* Q and dO again, as [run of PANEL_ROWS columns][row][column]. What is not finite is zero here,
     * lest it reach a key that its row cannot see: the row's weights carry it to the others. */
    float *query_rows, *out_gradient_rows;
    bool has_vague_lse;
};

/* A tile of K or V, widened. */
struct tile_operand {
    float *packed;
    int64_t stride;
    bool is_current;
    const char **cache_rows;
    struct prefetcher prefetchers[PREFETCHERS];
};

struct backward {
    const struct job *job;
    const struct gradient_view *gradients;
    int64_t panel_count;
    struct gradient_panel *panels;
    struct reach reach;
    struct tile *tile;
    struct tile_operand keys, values;
    const float *finite_keys; /* the packed keys, or the next with zeros for what is not finite */
    float *spare_keys;
    float *weights, *score_gradients; /* [panel of a band][key][row] */
    float *softcap_slopes, *spare_bias, *spare_rows;
};

INLINE int vectors_in(const struct gradient_panel *panel) {
    return (int)divide_up(panel->panel.set.count, LANES);
}

INLINE vec zero_unless_finite(vec x) {
    return (vec)((vec_i32)x & ((vec_i32)vec_abs(x) < 0x7f800000));
}

#endif
