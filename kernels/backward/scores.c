#include "kernels/backward/scores.h"

#include <math.h>

#include "kernels/backward/correction.h"
#include "kernels/base/cache_rows.h"
#include "kernels/masks/tile_walk.h"
#include "kernels/prefill/softmax.h"
#include "kernels/softmax/dropout.h"
#include "kernels/softmax/scores.h"
#include "kernels/softmax/transcendental.h"

void pack_tile(const struct backward *state, const struct matrix *matrix, packer *pack,
               int lane_keys, struct packed_tile *packed) {
    if (packed->is_current) return;
    const struct tile *tile = state->tile;
    const struct range columns = whole_grains(tile, tile->live, PANEL_GRAIN);
    const char *rows[BACKWARD_KEY_TILE];
    locate_rows(state->job, &matrix->tensor, columns, rows);
    pack(&(struct packing){packed->rows +
                               (columns.begin - tile->origin) / lane_keys * packed->stride,
                           packed->stride, matrix, rows, length(columns), state->spare_rows});
    packed->is_current = true;
}

/* Each key's row of K or V times each row in `lanes`. The task has yet to learn of its job. */
static void multiply_by_tile(const struct backward *state, struct rescoring task,
                             struct tile_operand *operand, float *lanes, float *results) {
    const struct engine *engine = engine_of(state->job);
    struct packed_tile *packed = &operand->packed;
    pack_tile(state, task.keys, engine->qk->pack_keys, 1, packed);
    const struct range keys = keys_within(state->tile), rows = {0, task.rows.set->count};
    alignas(CACHE_LINE) float unused_maxima[PANEL_ROWS] = {0};
    const struct panel_product product = {
        .panel = lanes,
        .packed = packed->rows + keys.begin * packed->stride,
        .stride = packed->stride,
        .count = length(keys),
        .depth = task.keys->width,
        .results = results + keys.begin * PANEL_ROWS,
        .scale = task.rows.scale,
        .maxima = unused_maxima,
        .prefetchers = operand->prefetchers,
    };
    task.job = state->job;
    task.tile = state->tile;
    task.room = &state->rescoring_room;
    task.fine_keys = &operand->fine;
    if (rescores(state->job))
        multiply_and_rescore(&task, rows, &product);
    else
        engine->qk->multiply((int)divide_up(rows.end, LANES), &product);
}

/* dP. It has no natural size, so only its terms say what error it may have. */
static void multiply_by_values(struct backward *state, struct gradient_panel *panel,
                               float *results) {
    const struct rescoring task = {
        .tolerance = {F16_ERROR, 0, 0x1p63F},
        .rows = out_gradients_of(state, panel),
        .keys = &state->job->cache->v,
        .fine_rows = &panel->fine_out_gradients,
    };
    multiply_by_tile(state, task, &state->values, panel->out_gradients.lanes, results);
}

/* The slope of cap tanh(x / cap) is 1 - tanh^2. */
static void cap_scores(const struct backward *state, int vectors, float *scores, float *slopes) {
    const struct range keys = keys_within(state->tile);
    const float cap = state->job->score->softcap, inverse = 1 / cap;
    apply_softcap(scores + keys.begin * PANEL_ROWS, length(keys), PANEL_ROWS, vectors, cap);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        for (int64_t at = key * PANEL_ROWS; at < key * PANEL_ROWS + vectors * LANES; at += LANES) {
            const vec tanh = vec_load(scores + at) * inverse;
            vec_store(slopes + at, zero_unless_finite((1 - tanh) * (1 + tanh)));
        }
    }
}

static void score_tile(struct backward *state, struct gradient_panel *panel,
                       struct tile_buffers buffers) {
    float *scores = buffers.weights;
    const struct job *job = state->job;
    const struct row_set *set = &panel->panel.set;
    const struct rescoring task = {
        .tolerance = HALF_TOLERANCE,
        .rows = queries_of(state, panel),
        .keys = &job->cache->k,
        .fine_rows = &panel->fine_queries,
    };
    multiply_by_tile(state, task, &state->keys, panel->queries.lanes, scores);
    if (job->score->softcap != 0)
        cap_scores(state, vectors_in(panel), scores, buffers.softcap_slopes);
    for (int row = 0; has_bias(job, state->tile) && row < set->count; row += LANES)
        add_bias_to_lanes(job, set, row, state->tile, state->spare_bias, scores + row);
}

void measure_weights(const struct backward *state, struct gradient_panel *panel) {
    struct job job = *state->job;
    struct backward whole = *state;
    struct panel *softmax = &panel->panel;
    float lses[PANEL_ROWS];
    memcpy(lses, softmax->maxima, sizeof lses);
    job.keys = job.sequence->live_keys;
    whole.job = &job;
    for (int row = 0; row < vectors_in(panel) * LANES; row++) {
        const float sink =
            row < softmax->set.count ? sink_of(&job, softmax->set.rows[row].head) : -INFINITY;
        softmax->maxima[row] = fmaxf(sink, NO_SCORE);
        softmax->sums[row] = sink != -INFINITY;
    }
    struct tile_walk walk = walk_tiles(&job, softmax->set.by_any);
    while (next_visible_tile(&walk, &softmax->set, state->tile)) {
        leave_tile(&whole.keys);
        score_tile(&whole, panel, state->band[0]);
        for (int row = 0; row < softmax->set.count; row += LANES)
            softmax_lanes(&f32_pv, softmax, row, state->tile, state->band->weights + row, NULL);
    }
    for (int row = 0; row < vectors_in(panel) * LANES; row++) {
        if (!(panel->vague_rows >> row & 1))
            softmax->maxima[row] = lses[row];
        else if (softmax->sums[row] != 0)
            panel->factors[row] /= softmax->sums[row];
    }
}

/* dS = P (dP - delta), for one vector of rows. A score may pass its LSE, by rounding or because
 * forward multiplied more coarsely. */
INLINE void differentiate_lanes(bool mixed, bool drops, bool keeps, const struct backward *state,
                                struct gradient_panel *panel, int first_row, float *weights,
                                float *gradients) {
    const struct tile *tile = state->tile;
    const struct range keys = keys_within(tile);
    const vec max = vec_load(panel->panel.maxima + first_row);
    const vec factor = vec_load(panel->factors + first_row);
    const vec delta = vec_load(panel->deltas + first_row);
    const struct row_dice dice =
        drops ? dice_of_lanes(state->job, &panel->panel.set, first_row) : (struct row_dice){0};
    vec weight_sum = vec_zero(), gradient_sum = vec_zero();
    for (int64_t first = keys.begin; first < keys.end; first += EXP_BATCH) {
        vec batch[EXP_BATCH];
        UNROLLED for (int i = 0; i < EXP_BATCH; i++) batch[i] =
            vec_min(vec_zero(), vec_load(weights + (first + i) * PANEL_ROWS) - max);
        vec_exp_each(batch, EXP_BATCH);
        UNROLLED for (int i = 0; i < EXP_BATCH; i++) {
            const int64_t key = first + i;
            const vec_i32 kept = drops
                                     ? is_kept(dice, (vec_u32){0} + (uint32_t)(tile->origin + key))
                                     : ~(vec_i32){0};
            vec weight = batch[i] * factor;
            vec gradient = weight * (if_kept(kept, vec_load(gradients + key * PANEL_ROWS)) - delta);
            if (mixed) {
                weight = keep_visible_rows(tile, first_row, key, weight, vec_zero());
                gradient = keep_visible_rows(tile, first_row, key, gradient, vec_zero());
            }
            weight_sum += weight;
            gradient_sum += gradient;
            vec_store(weights + key * PANEL_ROWS,
                      keeps && drops ? mark_unless_kept(kept, weight) : if_kept(kept, weight));
            vec_store(gradients + key * PANEL_ROWS, gradient);
        }
    }
    if (!keeps) return;
    float *weight_sums = panel->weight_sums + first_row,
          *gradient_sums = panel->gradient_sums + first_row;
    vec_store(weight_sums, vec_load(weight_sums) + weight_sum);
    vec_store(gradient_sums, vec_load(gradient_sums) + gradient_sum);
}

INLINE void differentiate_tile(bool keeps, struct backward *state, struct gradient_panel *panel,
                               struct tile_buffers buffers) {
    const struct job *job = state->job;
    const bool mixed = state->tile->mixed;
    score_tile(state, panel, buffers);
    multiply_by_values(state, panel, buffers.gradients);
    for (int row = 0; row < panel->panel.set.count; row += LANES) {
        float *weights = buffers.weights + row, *gradients = buffers.gradients + row;
        if (has_dropout(job))
            differentiate_lanes(mixed, true, keeps, state, panel, row, weights, gradients);
        else if (mixed)
            differentiate_lanes(true, false, keeps, state, panel, row, weights, gradients);
        else
            differentiate_lanes(false, false, keeps, state, panel, row, weights, gradients);
    }
    TRACE(job->trace, backward_pairs[job->method.engine],
          panel->panel.set.count * live_key_count(state->tile, state->tile->keys));
}

void differentiate_scores(struct backward *state, struct gradient_panel *panel,
                          struct tile_buffers buffers) {
    differentiate_tile(false, state, panel, buffers);
}

void differentiate_and_sum(struct backward *state, struct gradient_panel *panel,
                           struct tile_buffers buffers) {
    differentiate_tile(true, state, panel, buffers);
}

void undo_softcap(const struct backward *state, const struct gradient_panel *panel,
                  struct tile_buffers buffers) {
    const struct range keys = keys_within(state->tile);
    const int lanes = vectors_in(panel) * LANES;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        for (int64_t at = key * PANEL_ROWS; at < key * PANEL_ROWS + lanes; at += LANES)
            vec_store(buffers.gradients + at,
                      vec_load(buffers.gradients + at) * vec_load(buffers.softcap_slopes + at));
    }
}
