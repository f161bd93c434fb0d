#include "kernels/prefill/panel.h"

#include "kernels/base/bits.h"
#include "kernels/base/cache_rows.h"
#include "kernels/softmax/finish.h"
#include "kernels/softmax/scores.h"

/* Transposes a square of LANES floats a side. */
INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                             bool scales, float scale) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load(from + i * from_stride);
    vec_transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        vec_store(to + i * to_stride, scales ? square[i] * scale : square[i]);
    }
}

void start_panel(const struct job *job, struct panel *panel, float *spare_rows) {
    const struct engine *engine = engine_of(job);
    const int64_t depth = packed_length(engine, job->query->q.width), stride = padded_stride(depth);
    const bool scales = engine->scales_queries;
    const float scale = score_scale(job);
    for (int first = 0; first < panel->set.count; first += LANES) {
        const char *rows[LANES];
        for (int i = 0; i < LANES; i++) {
            const bool exists = first + i < panel->set.count;
            rows[i] = exists ? query_address(job, &panel->set.rows[first + i]) : zero_row;
        }
        engine->pack_rows(spare_rows, stride, &job->query->q, rows, LANES);
        for (int64_t step = 0; step < depth; step += LANES) {
            transpose_square(panel->queries + step * PANEL_ROWS + first, PANEL_ROWS,
                             spare_rows + step, stride, scales, scale);
        }
        vec_store(panel->maxima + first, vec_splat(NO_SCORE));
        vec_store(panel->sums + first, vec_zero());
    }
    memset(panel->values, 0,
           (size_t)round_up(job->cache->v.width, LANES) * PANEL_ROWS * sizeof(float));
    panel->saw_mixed_tile = false;
    panel->progress = RUNNING;
}

static bool is_finite_panel(const struct panel *panel, int64_t value_width) {
    for (int first = 0; first < panel->set.count; first += LANES) {
        const uint64_t rows = bits_between(0, min64(LANES, panel->set.count - first));
        if (rows & ~(uint64_t)finite_lanes(panel->values + first, value_width, PANEL_ROWS))
            return false;
    }
    return true;
}

void finish_panel(const struct job *job, struct panel *panel, float *spare_rows, bool guarded) {
    const int64_t width = job->cache->v.width;
    if (panel->progress == WAITING) start_panel(job, panel, spare_rows);
    /* A hidden V that is not finite can only have shown as a result that is not finite. */
    if (!guarded && panel->saw_mixed_tile && !is_finite_panel(panel, width)) {
        panel->progress = NEEDS_GUARD;
        return;
    }
    struct softmax_state *states = (struct softmax_state *)spare_rows;
    const int64_t stride = (int64_t)(state_bytes(width) / sizeof(float));
    for (int first = 0; first < panel->set.count; first += LANES) {
        for (int64_t column = 0; column < width; column += LANES) {
            transpose_square(states->values + column, stride,
                             panel->values + column * PANEL_ROWS + first, PANEL_ROWS, false, 1);
        }
        for (int row = first; row < min64(first + LANES, panel->set.count); row++) {
            struct softmax_state *state = state_at(states, row - first, width);
            state->max = panel->maxima[row];
            state->sum = panel->sums[row];
            deliver_row(job, &panel->set, row, state);
        }
    }
    panel->progress = DELIVERED;
}
