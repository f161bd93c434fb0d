/* A panel's way in and out: Q is transposed into its lanes, and the output back into rows. */
#ifndef LOWTRI_KERNELS_PREFILL_PANEL_H
#define LOWTRI_KERNELS_PREFILL_PANEL_H

#include "kernels/base/cache_rows.h"
#include "kernels/masks/tile.h"
#include "kernels/prefill/engine.h"

_Static_assert((int)PANEL_ROWS <= MAX_SET_ROWS, "a panel is one set of rows");

enum panel_progress {
    WAITING, /* for its first tile */
    RUNNING,
    NEEDS_GUARD, /* a hidden V may have spoilt it, so it is redone with guarded products */
    NEEDS_F32,   /* some rows were past its engine's limits */
    DELIVERED,
};

/* The softmax states of PANEL_ROWS rows, with the rows along the lanes. */
struct panel {
    alignas(CACHE_LINE) float maxima[PANEL_ROWS];
    float sums[PANEL_ROWS];
    float *queries; /* [width][row] */
    float *values;  /* [value_width][row] */
    enum panel_progress progress;
    uint64_t owed_rows; /* a bit for each that has not been delivered */
    bool saw_mixed_tile;
    struct row_set set;
};

/* Room for the LANES rows that are being packed or transposed, either way. */
INLINE size_t spare_rows_bytes(const struct job *job) {
    const int64_t width = max64(job->query->q.width, job->cache->v.width);
    return LANES * (state_bytes(width) + CACHE_LINE);
}

/* `spare_rows` is twice that: the second half is for staging. */
INLINE float *staging_in(const struct job *job, float *spare_rows) {
    return spare_rows + spare_rows_bytes(job) / sizeof(float);
}

/* A set's rows of Q, or of another tensor with its axes. */
struct panel_rows {
    const struct matrix *matrix;
    const struct row_set *set;
    float scale;
};

/* LANES rows from `first` on, with zero_row for those that the set lacks. */
INLINE void locate_lanes(const struct job *job, const struct matrix *matrix,
                         const struct row_set *set, int first, const char *rows[LANES]) {
    for (int i = 0; i < LANES; i++)
        rows[i] =
            first + i < set->count ? address_in(job, matrix, &set->rows[first + i]) : zero_row;
}

/* Into the lanes that `engine` multiplies. They take the scale if it `scales_queries`. */
void pack_panel(const struct job *job, const struct qk_engine *engine,
                const struct panel_rows *source, float *lanes, float *spare_rows)
    PER_SIMD(pack_panel);

void start_panel(const struct job *job, struct panel *panel, float *spare_rows)
    PER_SIMD(start_panel);

/* Delivers the rows that came out right, and notes what the others need. */
void finish_panel(const struct job *job, struct panel *panel, float *spare_rows, bool guarded)
    PER_SIMD(finish_panel);

#endif
