/* A panel's way in and out: Q is transposed into its lanes, and the output back into rows. */
#ifndef LOWTRI_KERNELS_PANEL_H
#define LOWTRI_KERNELS_PANEL_H

#include "kernels/finish.h"
#include "kernels/score_rules.h"
#include "kernels/staging.h"

enum panel_stage {
    WAITING, /* for its first tile */
    RUNNING,
    SUSPECT, /* a hidden V may have spoilt it, so it waits for a guarded sweep */
    DELIVERED,
};

struct panel {
    alignas(CACHE_LINE) float tops[PANEL_ROWS];
    float sums[PANEL_ROWS];
    float *queries; /* [width][row] */
    float *values;  /* [value_width][row]: the running output */
    enum panel_stage stage;
    bool saw_mixed_tile;
    struct row_set set;
};

INLINE struct range panel_rows(const struct job *job, int64_t panel) {
    const int64_t first = job->rows.begin + panel * PANEL_ROWS;
    return (struct range){first, min64(first + PANEL_ROWS, job->rows.end)};
}

/* Room for the LANES rows that are being transposed, either way. */
INLINE size_t spare_rows_bytes(const lowtri_attention *args) {
    const size_t query_bytes = (size_t)staged_stride(args->width) * sizeof(float);
    const size_t output_bytes = row_total_bytes(args->value_width);
    return LANES * (query_bytes > output_bytes ? query_bytes : output_bytes);
}

static void start_panel(const struct job *job, struct panel *panel, float *spare_rows) {
    const lowtri_attention *args = &job->call->args;
    const bool pairs = job->method.uses_bf16_dot;
    const int64_t words = words_in(args->width, pairs), stride = staged_stride(words);
    const float scale = score_scale(job);
    for (int first = 0; first < panel->set.count; first += LANES) {
        const char *rows[LANES];
        for (int i = 0; i < LANES; i++) {
            const bool exists = first + i < panel->set.count;
            rows[i] = exists ? query_address(job, &panel->set.rows[first + i]) : zero_row;
        }
        stage_rows(spare_rows, stride, &args->q, rows, LANES, args->width, pairs);
        for (int64_t word = 0; word < words; word += LANES) {
            transpose_square(panel->queries + word * PANEL_ROWS + first, PANEL_ROWS,
                             spare_rows + word, stride, !pairs, scale);
        }
        vec_store(panel->tops + first, vec_splat(NO_SCORE));
        vec_store(panel->sums + first, vec_zero());
    }
    memset(panel->values, 0,
           (size_t)round_up(args->value_width, LANES) * PANEL_ROWS * sizeof(float));
    panel->saw_mixed_tile = false;
    panel->stage = RUNNING;
}

static bool is_finite_panel(const struct panel *panel, int64_t value_width) {
    for (int first = 0; first < panel->set.count; first += LANES) {
        const uint64_t rows = bits_between(0, min64(LANES, panel->set.count - first));
        if (rows & ~(uint64_t)finite_lanes(panel->values + first, value_width, PANEL_ROWS))
            return false;
    }
    return true;
}

/* A hidden V that is not finite can only have shown as a result that is not finite. */
static void finish_panel(const struct job *job, struct panel *panel, float *spare_rows,
                         bool guarded) {
    const int64_t width = job->call->args.value_width;
    if (panel->stage == WAITING) start_panel(job, panel, spare_rows);
    if (!guarded && panel->saw_mixed_tile && !is_finite_panel(panel, width)) {
        panel->stage = SUSPECT;
        return;
    }
    struct row_total *totals = (struct row_total *)spare_rows;
    const int64_t stride = (int64_t)(row_total_bytes(width) / sizeof(float));
    for (int first = 0; first < panel->set.count; first += LANES) {
        for (int64_t column = 0; column < width; column += LANES) {
            transpose_square(totals->values + column, stride,
                             panel->values + column * PANEL_ROWS + first, PANEL_ROWS, false, 1);
        }
        for (int row = first; row < min64(first + LANES, panel->set.count); row++) {
            struct row_total *total = row_total_at(totals, row - first, width);
            total->top = panel->tops[row];
            total->sum = panel->sums[row];
            deliver_row(job, &panel->set, row, total);
        }
    }
    panel->stage = DELIVERED;
}

#endif
