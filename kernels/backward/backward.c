/* The backward pass: prefill's sweep, with each tile's weights recomputed from the LSE. One sweep
 * gives dQ, which stays in the panels, and the job's share of dK and dV. */
#include "kernels/backward/key_sums.h"
#include "kernels/backward/rows.h"
#include "kernels/backward/scores.h"
#include "kernels/masks/tile_walk.h"

static float *take_floats(struct arena *arena, int64_t count) {
    return arena_take(arena, (size_t)count * sizeof(float));
}

static struct tile_operand lay_out_operand(const struct matrix *matrix, struct arena *arena) {
    struct tile_operand operand = {.stride = padded_stride(matrix->width)};
    operand.packed = take_floats(arena, BACKWARD_KEY_TILE * operand.stride);
    operand.cache_rows = arena_take(arena, BACKWARD_KEY_TILE * sizeof(char *));
    return operand;
}

static struct backward lay_out(const struct job *job, struct arena *arena) {
    const int64_t columns = round_up(job->cache->k.width, PANEL_ROWS);
    const int64_t value_columns = round_up(job->cache->v.width, PANEL_ROWS);
    struct backward state = {.job = job, .panel_count = divide_up(length(job->rows), PANEL_ROWS)};
    state.panels = arena_take(arena, (size_t)state.panel_count * sizeof *state.panels);
    state.tile = arena_take(arena, sizeof *state.tile);
    state.keys = lay_out_operand(&job->cache->k, arena);
    state.values = lay_out_operand(&job->cache->v, arena);
    state.weights = take_floats(arena, BAND_PANELS * TILE_FLOATS);
    state.score_gradients = take_floats(arena, BAND_PANELS * TILE_FLOATS);
    state.softcap_slopes = take_floats(arena, TILE_FLOATS);
    state.spare_keys = take_floats(arena, BACKWARD_KEY_TILE * state.keys.stride);
    state.spare_bias = take_floats(arena, (BACKWARD_KEY_TILE + 1) * LANES);
    state.spare_rows = arena_take(arena, spare_gradient_rows_bytes(job));
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct gradient_panel unplaced, *panel = state.panels ? &state.panels[i] : &unplaced;
        panel->panel.queries = take_floats(arena, columns * PANEL_ROWS);
        panel->panel.values = take_floats(arena, columns * PANEL_ROWS);
        panel->query_rows = take_floats(arena, columns * PANEL_ROWS);
        panel->out_gradients = take_floats(arena, value_columns * PANEL_ROWS);
        panel->out_gradient_rows = take_floats(arena, value_columns * PANEL_ROWS);
    }
    return state;
}

static size_t scratch_bytes(const struct job *job) {
    struct arena measure = {0};
    lay_out(job, &measure);
    return measure.used;
}

__attribute__((nonnull)) static struct backward
start(const struct job *job, const struct gradient_view *gradients, void *scratch) {
    struct backward state = lay_out(job, &(struct arena){scratch, 0});
    state.gradients = gradients;
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct gradient_panel *panel = &state.panels[i];
        describe_rows(job, rows_of_set(job, i, PANEL_ROWS), &panel->panel.set);
        state.reach = reach_hull(state.reach, panel->panel.set.by_any);
        start_gradient_panel(&state, panel);
        if (panel->has_vague_lse) measure_weights(&state, panel);
    }
    return state;
}

static void prefetch_operand(const struct backward *state, const struct matrix *matrix,
                             struct tile_operand *operand, struct range keys) {
    const int64_t count = has_contiguous_rows(&matrix->tensor) ? length(keys) : 0;
    operand->is_current = false;
    locate_rows(state->job, &matrix->tensor, keys, operand->cache_rows);
    operand->prefetchers[0] = spread_rows(operand->cache_rows, count, row_bytes(matrix),
                                          state->panel_count * BACKWARD_KEY_TILE / MAX_BROADCASTS);
}

static bool step_to_next_tile(struct backward *state, struct tile_walk *walk) {
    if (!next_tile(walk)) return false;
    const struct range next = live_keys_at(state->job, walk->next_origin);
    prefetch_operand(state, &state->job->cache->k, &state->keys, next);
    prefetch_operand(state, &state->job->cache->v, &state->values, next);
    state->finite_keys = NULL;
    return true;
}

/* ---- dQ, dK and dV ---- */

/* A K that is not finite must not reach the rows that it is hidden from, as 0 * NaN. The others
 * have it in their scores. */
static const float *finite_keys(struct backward *state) {
    if (!state->tile->mixed) return state->keys.packed;
    if (state->finite_keys) return state->finite_keys;
    const struct range keys = whole_grains(state->tile, state->tile->live, PANEL_GRAIN);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        const int64_t row = (key - state->tile->origin) * state->keys.stride;
        for (int64_t at = row; at < row + state->job->cache->k.width; at += LANES)
            vec_store(state->spare_keys + at,
                      zero_unless_finite(vec_load(state->keys.packed + at)));
    }
    return state->finite_keys = state->spare_keys;
}

static void add_to_queries(struct backward *state, struct gradient_panel *panel, float *gradients,
                           struct prefetcher *prefetchers) {
    const struct range keys = keys_within(state->tile);
    alignas(CACHE_LINE) float ones[PANEL_ROWS];
    for (int row = 0; row < PANEL_ROWS; row++) ones[row] = 1;
    f32_pv.multiply(vectors_in(panel),
                    &(struct panel_product){
                        .panel = gradients + keys.begin * PANEL_ROWS,
                        .packed = finite_keys(state) + keys.begin * state->keys.stride,
                        .stride = state->keys.stride,
                        .count = round_up(state->job->cache->k.width, PANEL_GRAIN),
                        .depth = length(keys),
                        .results = panel->panel.values,
                        .rescale = ones,
                        .prefetchers = prefetchers,
                    });
}

/* Its panels may be trimmed to different keys. */
static void clear_outside(float *buffer, struct range own, struct range all) {
    const size_t line = PANEL_ROWS * sizeof(float);
    if (contains(own, all)) return;
    memset(buffer + all.begin * PANEL_ROWS, 0, (size_t)(own.begin - all.begin) * line);
    memset(buffer + own.end * PANEL_ROWS, 0, (size_t)(all.end - own.end) * line);
}

/* The sums of the tile at `origin`. If they are not new, they are on their way from memory. */
static float *touch_sums(const struct key_sums *sums, int64_t origin, bool fetches, int64_t steps,
                         struct prefetcher *ahead) {
    float *floats = sums->floats + origin * sums->stride;
    const int64_t bytes = BACKWARD_KEY_TILE * sums->stride * (int64_t)sizeof(float);
    if (!sums->is_touched[origin / BACKWARD_KEY_TILE])
        memset(floats, 0, (size_t)bytes);
    else if (fetches)
        *ahead = spread_run((const char *)floats, bytes, steps);
    sums->is_touched[origin / BACKWARD_KEY_TILE] = true;
    return floats;
}

static void differentiate_band(struct backward *state, struct range panels, int64_t origin,
                               const struct key_sums *sums) {
    const struct job *job = state->job;
    const struct gradient_view *wanted = state->gradients;
    struct band_product k = {.stride = sums->stride, .width = job->cache->k.width};
    struct band_product v = {.stride = sums->stride, .width = job->cache->v.width};
    struct range own_keys[BAND_PANELS];
    struct prefetcher prefetchers[PREFETCHERS] = {0};
    for (int64_t i = panels.begin; i < panels.end; i++) {
        struct gradient_panel *panel = &state->panels[i];
        if (!classify_tile(job, &panel->panel.set, origin, state->tile)) continue;
        const int slot = k.panel_count++, rows = panel->panel.set.count;
        float *weights = state->weights + slot * TILE_FLOATS;
        float *gradients = state->score_gradients + slot * TILE_FLOATS;
        if (slot == 0)
            k.sums = touch_sums(sums, origin, panels.begin == 0,
                                length(panels) * divide_up(k.width, MAX_BROADCASTS), prefetchers);
        differentiate_scores(state, panel, weights, gradients);
        if (job->score->softcap != 0) undo_softcap(state, panel, gradients);
        if (wanted->q.tensor.data) add_to_queries(state, panel, gradients, prefetchers);

        k.panels[slot] = (struct band_share){gradients, panel->query_rows, rows};
        v.panels[slot] = (struct band_share){weights, panel->out_gradient_rows, rows};
        own_keys[slot] = keys_within(state->tile);
        k.keys = hull(k.keys, own_keys[slot]);
    }
    if (!k.panel_count) return;
    for (int slot = 0; slot < k.panel_count; slot++) {
        clear_outside(state->weights + slot * TILE_FLOATS, own_keys[slot], k.keys);
        clear_outside(state->score_gradients + slot * TILE_FLOATS, own_keys[slot], k.keys);
    }
    v.sums = k.sums + sums->value_start;
    v.keys = k.keys;
    v.panel_count = k.panel_count;
    if (wanted->k.tensor.data) add_band(&k);
    if (wanted->v.tensor.data) add_band(&v);
}

__attribute__((nonnull)) static void differentiate(const struct job *job,
                                                   const struct gradient_view *gradients,
                                                   const struct key_sums *sums, void *scratch) {
    struct backward state = start(job, gradients, scratch);
    for (struct tile_walk walk = walk_tiles(job, state.reach); step_to_next_tile(&state, &walk);) {
        for (int64_t first = 0; first < state.panel_count; first += BAND_PANELS) {
            const struct range band = {first, min64(first + BAND_PANELS, state.panel_count)};
            differentiate_band(&state, band, walk.origin, sums);
        }
    }
    for (int64_t i = 0; gradients->q.tensor.data && i < state.panel_count; i++)
        write_query_gradients(&state, &state.panels[i]);
}

/* ---- The bias ---- */

static void scatter_gradients(const struct backward *state, const struct row_set *set,
                              const struct bias_sums *sums) {
    const struct tile *tile = state->tile;
    const struct range keys = intersection(tile->keys, tile->live);
    const float *scales = state->job->score->bias_scale;
    for (int i = 0; i < set->count; i++) {
        const struct row *row = &set->rows[i];
        const double scale = scales ? scales[row->head] : 1;
        double *entries = sums->entries + (row->head - sums->first_head) * sums->head_stride +
                          (row->query - sums->first_query) * sums->query_stride;
        for (int64_t key = keys.begin; key < keys.end; key++)
            entries[(key - sums->first_key) * sums->key_stride] +=
                scale * state->score_gradients[(key - tile->origin) * PANEL_ROWS + i];
    }
}

__attribute__((nonnull)) static void add_to_bias(const struct job *job,
                                                 const struct gradient_view *gradients,
                                                 const struct bias_sums *sums, void *scratch) {
    struct backward state = start(job, gradients, scratch);
    for (struct tile_walk walk = walk_tiles(job, state.reach); step_to_next_tile(&state, &walk);) {
        for (int64_t i = 0; i < state.panel_count; i++) {
            const struct gradient_panel *panel = &state.panels[i];
            if (!classify_tile(job, &panel->panel.set, walk.origin, state.tile)) continue;
            differentiate_scores(&state, panel, state.weights, state.score_gradients);
            scatter_gradients(&state, &panel->panel.set, sums);
        }
    }
}

const struct backward_kernels backward_kernels PER_SIMD(backward_kernels) = {
    .scratch_bytes = scratch_bytes,
    .differentiate = differentiate,
    .write_key_sums = write_key_sums,
    .add_to_bias = add_to_bias,
};
