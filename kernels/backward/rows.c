#include "kernels/backward/rows.h"

#include <math.h>

#include "kernels/base/cache_rows.h"
#include "kernels/formats/convert.h"
#include "kernels/prefill/transpose.h"

/* From here on, an LSE's rounding starts to hide the sum of the weights. Beside a bias of -1e9 on
 * every key, nothing of that sum is left. */
#define VAGUE_LSE 256

/* LANES rows from `first` on, with zeros for those that the set lacks. */
static void widen_lanes(const struct job *job, const struct matrix *matrix,
                        const struct row_set *set, int first, float *floats) {
    const char *rows[LANES];
    locate_lanes(job, matrix, set, first, rows);
    widen_rows(floats, padded_stride(matrix->width), matrix, rows, LANES);
}

static float dot(const float *a, const float *b, int64_t width) {
    vec sum = vec_zero();
    for (int64_t column = 0; column < width; column += LANES)
        sum = vec_fma(vec_load(a + column), vec_load(b + column), sum);
    return vec_reduce_sum(sum);
}

static void scale_lanes(float *floats, int64_t width, float scale) {
    for (int i = 0; scale != 1 && i < LANES; i++, floats += padded_stride(width)) {
        for (int64_t column = 0; column < width; column += LANES)
            vec_store(floats + column, vec_load(floats + column) * scale);
    }
}

static void read_statistics(const struct backward *state, struct gradient_panel *panel, int index,
                            const float *out_gradient, const float *out) {
    const float *lse = lse_of_row(state, panel, index);
    const bool sees_nothing = *lse == -INFINITY;
    panel->panel.maxima[index] = sees_nothing ? 0 : *lse;
    panel->deltas[index] =
        dot(out_gradient, out, state->job->cache->v.width) - lse_gradient(state->gradients, lse);
    panel->vague_rows |= (uint64_t)(!sees_nothing && fabsf(*lse) >= VAGUE_LSE) << index;
}

static void start_queries(const struct backward *state, struct gradient_panel *panel, int first) {
    const struct job *job = state->job;
    const struct matrix *q = &job->query->q;
    float *rows = state->spare_rows;
    widen_lanes(job, q, &panel->panel.set, first, rows);
    scale_lanes(rows, q->width, score_scale(job));
    engine_of(job)->backward->pack_vector(&panel->queries, first, rows, q->width);
}

static void start_out_gradients(const struct backward *state, struct gradient_panel *panel,
                                int first) {
    const struct job *job = state->job;
    const struct row_set *set = &panel->panel.set;
    const int64_t width = job->cache->v.width, stride = padded_stride(width);
    const int count = (int)min64(set->count - first, LANES);
    float *rows = state->spare_rows, *outs = staging_in(job, rows);
    widen_lanes(job, &state->gradients->out, set, first, rows);
    widen_lanes(job, &job->output->out, set, first, outs);
    vec_store(panel->panel.maxima + first, vec_zero());
    vec_store(panel->factors + first, vec_zero());
    vec_store(panel->deltas + first, vec_zero());
    vec_store(panel->weight_sums + first, vec_zero());
    vec_store(panel->gradient_sums + first, vec_zero());
    for (int i = 0; i < count; i++)
        read_statistics(state, panel, first + i, rows + i * stride, outs + i * stride);

    scale_lanes(rows, width, value_scale(job));
    for (int i = 0; i < count; i++) /* NaN if dO is not finite, for the weights to carry to dV */
        panel->factors[first + i] = 1 + dot(rows + i * stride, (const float *)zero_row, width);
    engine_of(job)->backward->pack_vector(&panel->out_gradients, first, rows, width);
}

void start_gradient_panel(const struct backward *state, struct gradient_panel *panel) {
    panel->vague_rows = 0;
    forget(&panel->fine_queries);
    forget(&panel->fine_out_gradients);
    for (int first = 0; first < panel->panel.set.count; first += LANES) {
        start_queries(state, panel, first);
        start_out_gradients(state, panel, first);
    }
    const struct job *job = state->job;
    const struct panel_rows queries = queries_of(state, panel),
                            out_gradients = out_gradients_of(state, panel);
    pack_panel(job, engine_of(job)->qk, &queries, panel->queries.lanes, state->spare_rows);
    pack_panel(job, engine_of(job)->qk, &out_gradients, panel->out_gradients.lanes,
               state->spare_rows);
    const int64_t columns = round_up(job->cache->k.width, LANES);
    memset(panel->panel.values, 0, (size_t)columns * PANEL_ROWS * sizeof(float));
}

void save_statistics(const struct backward *state, const struct gradient_panel *panel) {
    for (int i = 0; i < panel->panel.set.count; i++)
        *statistics_of(state->gradients, lse_of_row(state, panel, i)) =
            (struct row_statistics){panel->panel.maxima[i], panel->factors[i], panel->deltas[i]};
}

void load_statistics(const struct backward *state, struct gradient_panel *panel) {
    for (int i = 0; i < panel->panel.set.count; i++) {
        const struct row_statistics *row =
            statistics_of(state->gradients, lse_of_row(state, panel, i));
        panel->panel.maxima[i] = row->max;
        panel->factors[i] = row->factor;
        panel->deltas[i] = row->delta;
    }
}

void write_query_gradients(const struct backward *state, const struct gradient_panel *panel) {
    const struct job *job = state->job;
    const struct matrix *gradients = &state->gradients->q;
    const struct row_set *set = &panel->panel.set;
    char *rows[LANES];
    for (int i = 0; i < LANES; i++)
        rows[i] = (char *)(state->spare_rows + i * padded_stride(gradients->width));
    for (int first = 0; first < set->count; first += LANES) {
        transpose_out(LOWTRI_F32, rows, panel->panel.values + first, gradients->width, true,
                      vec_splat(score_scale(job)));
        for (int i = 0; i < LANES && first + i < set->count; i++)
            narrow_row(address_in(job, gradients, &set->rows[first + i]), &gradients->tensor,
                       (const float *)rows[i], gradients->width);
    }
}
