#include "kernels/backward/rows.h"

#include <math.h>

#include "kernels/base/cache_rows.h"
#include "kernels/formats/convert.h"
#include "kernels/prefill/transpose.h"
#include "kernels/softmax/scores.h"

/* From here on, an LSE's rounding starts to hide the sum of the weights. Beside a bias of -1e9 on
 * every key, nothing of that sum is left. */
#define VAGUE_LSE 256

static char *address_in(const struct job *job, const struct matrix *matrix, const struct row *row) {
    return row_address(&matrix->tensor, job->sequence->index, row->head,
                       job->sequence->first_query + row->query);
}

/* LANES rows from `first` on, with zeros for those that the set lacks. */
static void widen_lanes(const struct job *job, const struct matrix *matrix,
                        const struct row_set *set, int first, float *floats) {
    const char *rows[LANES];
    for (int i = 0; i < LANES; i++)
        rows[i] =
            first + i < set->count ? address_in(job, matrix, &set->rows[first + i]) : zero_row;
    widen_rows(floats, padded_stride(matrix->width), matrix, rows, LANES);
}

/* Both ways: into the lanes, and as rows. */
static void pack_rows(const float *floats, int64_t width, float scale, float *lanes, float *runs) {
    const char *rows[LANES];
    for (int i = 0; i < LANES; i++, floats += padded_stride(width), runs += PANEL_ROWS) {
        rows[i] = (const char *)floats;
        for (int64_t column = 0; column < width; column += LANES) {
            const int64_t within = column % PANEL_ROWS;
            vec_store(runs + (column - within) * PANEL_ROWS + within,
                      zero_unless_finite(vec_load(floats + column) * scale));
        }
    }
    transpose_in(lanes, rows, width, true, scale);
}

static float dot(const float *a, const float *b, int64_t width) {
    vec sum = vec_zero();
    for (int64_t column = 0; column < width; column += LANES)
        sum = vec_fma(vec_load(a + column), vec_load(b + column), sum);
    return vec_reduce_sum(sum);
}

static void read_statistics(const struct backward *state, struct gradient_panel *panel, int index,
                            const float *out_gradient, const float *out) {
    const struct row *row = &panel->panel.set.rows[index];
    const float *lse = lse_of(state->job->sequence, state->job->output, row->head, row->query);
    const bool sees_nothing = *lse == -INFINITY;
    panel->panel.maxima[index] = sees_nothing ? 0 : *lse;
    panel->factors[index] = 1;
    panel->deltas[index] =
        dot(out_gradient, out, state->job->cache->v.width) - lse_gradient(state->gradients, lse);
    panel->has_vague_lse |= !sees_nothing && fabsf(*lse) >= VAGUE_LSE;
}

void start_gradient_panel(const struct backward *state, struct gradient_panel *panel) {
    const struct job *job = state->job;
    const struct row_set *set = &panel->panel.set;
    const int64_t width = job->cache->k.width, value_width = job->cache->v.width;
    const int64_t stride = padded_stride(value_width);
    float *out_gradients = state->spare_rows, *outs = out_gradients + LANES * stride;
    float *queries = outs + LANES * stride;
    panel->has_vague_lse = false;
    for (int first = 0; first < set->count; first += LANES) {
        widen_lanes(job, &job->query->q, set, first, queries);
        widen_lanes(job, &state->gradients->out, set, first, out_gradients);
        widen_lanes(job, &job->output->out, set, first, outs);
        pack_rows(queries, width, score_scale(job), panel->panel.queries + first,
                  panel->query_rows + first * PANEL_ROWS);
        pack_rows(out_gradients, value_width, value_scale(job), panel->out_gradients + first,
                  panel->out_gradient_rows + first * PANEL_ROWS);

        vec_store(panel->panel.maxima + first, vec_zero());
        vec_store(panel->factors + first, vec_zero());
        vec_store(panel->deltas + first, vec_zero());
        for (int i = 0; i < LANES && first + i < set->count; i++)
            read_statistics(state, panel, first + i, out_gradients + i * stride, outs + i * stride);

        uint32_t spoilt = ~finite_lanes(panel->out_gradients + first, value_width, PANEL_ROWS);
        for (int i = 0; i < LANES; i++, spoilt >>= 1)
            if (spoilt & 1) panel->factors[first + i] = NAN;
    }
    memset(panel->panel.values, 0, (size_t)round_up(width, LANES) * PANEL_ROWS * sizeof(float));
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
