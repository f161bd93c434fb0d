/* A panel's way in and out: Q is transposed into its lanes, and the output back into rows. */
#ifndef LOWTRI_KERNELS_PREFILL_PANEL_H
#define LOWTRI_KERNELS_PREFILL_PANEL_H

#include "kernels/prefill/engine.h"

_Static_assert((int)PANEL_ROWS <= MAX_SET_ROWS, "a panel is one set of rows");

enum panel_progress {
    WAITING, /* for its first tile */
    RUNNING,
    NEEDS_GUARD, /* a hidden V may have spoilt it, so it is redone with guarded products */
    DELIVERED,
};

/* The softmax states of PANEL_ROWS rows, with the rows along the lanes. */
struct panel {
    alignas(CACHE_LINE) float maxima[PANEL_ROWS];
    float sums[PANEL_ROWS];
    float *queries; /* [width][row] */
    float *values;  /* [value_width][row] */
    enum panel_progress progress;
    bool saw_mixed_tile;
    struct row_set set;
};

/* Room for the LANES rows that are being transposed, either way. */
INLINE size_t spare_rows_bytes(const struct job *job) {
    const size_t query_bytes = (size_t)padded_stride(job->query->q.width) * sizeof(float);
    const size_t output_bytes = state_bytes(job->cache->v.width);
    return LANES * (query_bytes > output_bytes ? query_bytes : output_bytes);
}

void start_panel(const struct job *job, struct panel *panel, float *spare_rows)
    PER_TIER(start_panel);

/* Delivers the panel's rows, or else finds that it needs the guard. */
void finish_panel(const struct job *job, struct panel *panel, float *spare_rows, bool guarded)
    PER_TIER(finish_panel);

#endif
