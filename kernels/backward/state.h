/* What a backward job keeps while it runs. docs/architecture.md gives the five products. */
#ifndef LOWTRI_KERNELS_BACKWARD_STATE_H
#define LOWTRI_KERNELS_BACKWARD_STATE_H

#include "kernels/backward/engine.h"
#include "kernels/prefill/panel.h"

/* Q is scaled as for its scores, and dO by what forward multiplied the output by. */
struct gradient_panel {
    /* A weight is exp(score - maximum) times its row's factor. `values` holds dQ. */
    struct panel panel;
    alignas(CACHE_LINE) float factors[PANEL_ROWS];
    float deltas[PANEL_ROWS]; /* dO . O - dLSE */
    struct panel_operand queries, out_gradients;
    uint64_t vague_rows; /* a bit for each whose LSE is too large to tell its weights */
};

struct packed_tile {
    float *rows;
    int64_t stride;
    bool is_current;
};

/* A tile of K or V, for QK. */
struct tile_operand {
    struct packed_tile packed;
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
    struct packed_tile key_addends;
    float *weights, *score_gradients; /* [panel of a band][key][row] */
    float *softcap_slopes, *spare_bias, *spare_rows, *spare_pairs;
};

INLINE int vectors_in(const struct gradient_panel *panel) {
    return (int)divide_up(panel->panel.set.count, LANES);
}

#endif
