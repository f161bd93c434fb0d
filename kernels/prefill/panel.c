#include "kernels/prefill/panel.h"

#include "kernels/base/bits.h"
#include "kernels/prefill/transpose.h"
#include "kernels/softmax/scores.h"

/* ---- In ---- */

INLINE void transpose_queries(const struct qk_engine *engine, float *lanes,
                              const char *const rows[LANES], int64_t depth, float scale) {
    if (engine->scales_queries)
        transpose_in(lanes, rows, depth, true, scale);
    else
        transpose_in(lanes, rows, depth, false, 1);
}

/* Rows that end within a vector are finished by one that overlaps the vector before. */
static void transpose_last_queries(const struct qk_engine *engine, float *lanes,
                                   const char *rows[LANES], int64_t depth, float scale) {
    for (int i = 0; i < LANES; i++) rows[i] += (depth - LANES) * (int64_t)sizeof(float);
    transpose_queries(engine, lanes + (depth - LANES) * PANEL_ROWS, rows, LANES, scale);
}

void pack_panel(const struct job *job, const struct qk_engine *engine,
                const struct panel_rows *source, float *lanes, float *spare_rows) {
    const struct matrix *matrix = source->matrix;
    const int64_t depth = engine->row_lanes(matrix->width), stride = padded_stride(depth);
    const bool reads_in_place = holds_rows_of(matrix, engine->query_row_type) &&
                                row_bytes(matrix) >= (int64_t)sizeof(vec) &&
                                row_bytes(matrix) % (PANEL_GRAIN * (int64_t)sizeof(float)) == 0;
    const int64_t whole = reads_in_place ? round_down(depth, LANES) : depth;
    for (int first = 0; first < source->set->count; first += LANES) {
        const char *rows[LANES];
        locate_lanes(job, matrix, source->set, first, rows);
        if (!reads_in_place) {
            engine->pack_queries(&(struct packing){spare_rows, stride, matrix, rows, LANES,
                                                   staging_in(job, spare_rows)});
            for (int i = 0; i < LANES; i++) rows[i] = (const char *)(spare_rows + i * stride);
        }
        transpose_queries(engine, lanes + first, rows, whole, source->scale);
        if (whole < depth)
            transpose_last_queries(engine, lanes + first, rows, depth, source->scale);
        if (engine->arrange_queries) engine->arrange_queries(lanes + first, depth);
    }
}

void start_panel(const struct job *job, struct panel *panel, float *spare_rows) {
    pack_panel(job, engine_of(job)->qk,
               &(struct panel_rows){&job->query->q, &panel->set, score_scale(job)}, panel->queries,
               spare_rows);
    for (int first = 0; first < panel->set.count; first += LANES) {
        vec_store(panel->maxima + first, vec_splat(NO_SCORE));
        vec_store(panel->sums + first, vec_zero());
    }
    memset(panel->values, 0,
           (size_t)round_up(job->cache->v.width, LANES) * PANEL_ROWS * sizeof(float));
    panel->saw_mixed_tile = false;
    panel->progress = RUNNING;
}

/* ---- Out ---- */

INLINE vec output_factors(const struct job *job, const struct panel *panel, int first,
                          uint32_t due) {
    const vec sums = vec_load(panel->sums + first);
    if (!job->sequence->lse && !job->score->sinks) {
        const vec inverses = (vec)vec_select(sums == 0, (vec_u32){0}, (vec_u32)(1 / sums));
        return inverses * value_scale(job);
    }
    float factors[LANES] = {0};
    for (; due; due &= due - 1) {
        const int i = first + __builtin_ctz(due);
        const struct row_output output =
            output_of(job, panel->set.rows[i].head, panel->set.rows[i].query);
        factors[i - first] = output_factor(
            &(struct softmax_state){.max = panel->maxima[i], .sum = panel->sums[i]}, &output);
    }
    return vec_load(factors);
}

/* Normalises a vector of rows in its lanes, and transposes those that are due straight into the
 * output. */
static void write_rows(const struct job *job, const struct panel *panel, int first, uint32_t due,
                       float *spare_rows) {
    const struct matrix *out = &job->output->out;
    char *rows[LANES];
    for (int i = 0; i < LANES; i++)
        rows[i] =
            due >> i & 1 ? output_address(job, &panel->set.rows[first + i]) : (char *)spare_rows;
    const vec factors = output_factors(job, panel, first, due);
    /* As on the way in, a last vector may overlap the one before. */
    const float *lanes = panel->values + first;
    for (int64_t width = round_down(out->width, LANES), last = out->width - LANES;; width = LANES) {
        SPECIALISE_BY_TYPE(transpose_out, out->tensor.type, rows, lanes, width, true, factors);
        if (last % LANES == 0) return;
        for (int i = 0; i < LANES; i++) rows[i] += bytes_in(out->tensor.type, last);
        lanes += last * PANEL_ROWS;
        last = 0;
    }
}

/* The general way, through a softmax state for each row. */
static void deliver_rows(const struct job *job, const struct panel *panel, int first, uint32_t due,
                         float *spare_rows) {
    const int64_t width = job->cache->v.width;
    struct softmax_state *states = (struct softmax_state *)spare_rows;
    char *rows[LANES];
    for (int i = 0; i < LANES; i++) rows[i] = (char *)state_at(states, i, width)->values;
    transpose_out(LOWTRI_F32, rows, panel->values + first, width, false, vec_zero());
    for (; due; due &= due - 1) {
        const int row = first + __builtin_ctz(due);
        struct softmax_state *state = state_at(states, row - first, width);
        state->max = panel->maxima[row];
        state->sum = panel->sums[row];
        deliver_row(job, &panel->set, row, state);
    }
}

static uint64_t finite_rows(const struct panel *panel, int64_t value_width) {
    uint64_t rows = 0;
    for (int first = 0; first < panel->set.count; first += LANES)
        rows |= (uint64_t)finite_lanes(panel->values + first, value_width, PANEL_ROWS) << first;
    return rows;
}

void finish_panel(const struct job *job, struct panel *panel, float *spare_rows, bool guarded) {
    const struct matrix *out = &job->output->out;
    if (panel->progress == WAITING) start_panel(job, panel, spare_rows);
    /* A hidden V that is not finite, or a row past the engine's limits, can only have shown as a
     * result that is not finite. */
    const bool may_need_guard = !guarded && panel->saw_mixed_tile;
    uint64_t due = panel->owed_rows;
    if (may_need_guard || engine_of(job)->pv->has_limits) due &= finite_rows(panel, out->width);
    panel->owed_rows &= ~due;
    panel->progress = !panel->owed_rows ? DELIVERED : may_need_guard ? NEEDS_GUARD : NEEDS_F32;

    const bool writes_vectors =
        !job->parts && has_contiguous_rows(&out->tensor) && out->width >= LANES;
    for (int first = 0; first < panel->set.count; first += LANES) {
        const uint32_t lanes = (uint32_t)(due >> first & bits_between(0, LANES));
        (writes_vectors ? write_rows : deliver_rows)(job, panel, first, lanes, spare_rows);
    }
}
