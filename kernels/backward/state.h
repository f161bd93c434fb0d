/* What a backward job keeps while it runs. docs/reference/architecture.md has its products. */
#ifndef LOWTRI_KERNELS_BACKWARD_STATE_H
#define LOWTRI_KERNELS_BACKWARD_STATE_H

#include "kernels/backward/engine.h"
#include "kernels/prefill/rescore.h"
#include "kernels/softmax/scores.h"

/* Q is scaled as for its scores, and dO by what forward multiplied the output by. */
struct gradient_panel {
    /* A weight is exp(score - maximum) times its row's factor. `values` holds dQ. */
    struct panel panel;
    alignas(CACHE_LINE) float factors[PANEL_ROWS];
    float deltas[PANEL_ROWS];                                 /* dO . O - dLSE */
    float weight_sums[PANEL_ROWS], gradient_sums[PANEL_ROWS]; /* of the first of two sweeps */
    float delta_shifts[PANEL_ROWS];                           /* for the second */
    struct panel_operand queries, out_gradients;
    struct fine_operand fine_queries, fine_out_gradients;
    uint64_t vague_rows; /* a bit for each whose LSE is too large to tell its weights */
};

struct packed_tile {
    float *rows;
    int64_t stride;
    bool is_current;
};

enum { TILE_AHEAD, KEPT_AHEAD, SUMS_AHEAD }; /* a product's prefetchers */

/* A tile of K or V, for QK. */
struct tile_operand {
    struct packed_tile packed;
    struct fine_operand fine;
    const char **cache_rows;
    struct prefetcher prefetchers[PREFETCHERS];
};

/* Of a panel against a tile. Each is [key][row], from the tile's origin. */
struct tile_buffers {
    float *weights, *gradients, *softcap_slopes;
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
    struct prefetcher addend_prefetchers[PREFETCHERS];
    struct tile_buffers band[BAND_PANELS];
    float *kept; /* where the first of two sweeps writes next, or the second reads; else NULL */
    float *tile_sums;  /* dK and dV of the tile at hand: its own sums if those are new, or else */
    float *spare_sums; /* these, which are zero between tiles */
    bool has_spare_sums;
    float *spare_bias, *spare_rows, *spare_pairs;
    struct rescoring_room rescoring_room;
};

INLINE void leave_tile(struct tile_operand *operand) {
    operand->packed.is_current = false;
    forget(&operand->fine);
}

INLINE const float *lse_of_row(const struct backward *state, const struct gradient_panel *panel,
                               int index) {
    const struct row *row = &panel->panel.set.rows[index];
    return lse_of(state->job->sequence, state->job->output, row->head, row->query);
}

INLINE struct panel_rows queries_of(const struct backward *state,
                                    const struct gradient_panel *panel) {
    return (struct panel_rows){&state->job->query->q, &panel->panel.set, score_scale(state->job)};
}

INLINE struct panel_rows out_gradients_of(const struct backward *state,
                                          const struct gradient_panel *panel) {
    return (struct panel_rows){&state->gradients->out, &panel->panel.set, value_scale(state->job)};
}

INLINE int vectors_in(const struct gradient_panel *panel) {
    return (int)divide_up(panel->panel.set.count, LANES);
}

#endif
