/* The backward pass: prefill's sweep, with each tile's weights recomputed from the LSE. One sweep
 * gives dQ, which stays in the panels, and the job's share of dK and dV. */
#include "kernels/backward/key_sums.h"
#include "kernels/backward/rows.h"
#include "kernels/backward/scores.h"
#include "kernels/masks/tile_walk.h"

static float *take_floats(struct arena *arena, int64_t count) {
    return arena_take(arena, (size_t)count * sizeof(float));
}

static struct packed_tile lay_out_tile(int64_t rows, int64_t lanes, struct arena *arena) {
    const int64_t stride = padded_stride(lanes);
    return (struct packed_tile){.rows = take_floats(arena, rows * stride), .stride = stride};
}

static struct tile_operand lay_out_tile_operand(const struct engine *engine, int64_t width,
                                                struct arena *arena) {
    struct tile_operand operand = {0};
    operand.packed = lay_out_tile(BACKWARD_KEY_TILE, engine->qk->row_lanes(width), arena);
    operand.cache_rows = arena_take(arena, BACKWARD_KEY_TILE * sizeof(char *));
    return operand;
}

static void lay_out_panel_operand(const struct engine *engine, int64_t width,
                                  struct panel_operand *operand, struct arena *arena) {
    const int64_t steps = round_up(engine->qk->row_lanes(width), LANES);
    operand->lanes = take_floats(arena, steps * PANEL_ROWS);
    operand->addends =
        take_floats(arena, round_up(width, PANEL_ROWS) * PANEL_ROWS / engine->pv->lane_keys);
}

static struct backward lay_out(const struct job *job, struct arena *arena) {
    const struct engine *engine = engine_of(job);
    const int64_t width = job->cache->k.width, value_width = job->cache->v.width;
    struct backward state = {.job = job, .panel_count = divide_up(length(job->rows), PANEL_ROWS)};
    state.panels = arena_take(arena, (size_t)state.panel_count * sizeof *state.panels);
    state.tile = arena_take(arena, sizeof *state.tile);
    state.keys = lay_out_tile_operand(engine, width, arena);
    state.values = lay_out_tile_operand(engine, value_width, arena);
    state.key_addends = lay_out_tile(BACKWARD_KEY_TILE / engine->pv->lane_keys,
                                     engine->pv->row_lanes(width), arena);
    state.weights = take_floats(arena, BAND_PANELS * TILE_FLOATS);
    state.score_gradients = take_floats(arena, BAND_PANELS * TILE_FLOATS);
    state.softcap_slopes = take_floats(arena, TILE_FLOATS);
    state.spare_bias = take_floats(arena, (BACKWARD_KEY_TILE + 1) * LANES);
    state.spare_rows = take_floats(arena, 2 * LANES * widest_stride(job));
    state.spare_pairs = take_floats(arena, SPARE_PAIRS);
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct gradient_panel unplaced, *panel = state.panels ? &state.panels[i] : &unplaced;
        lay_out_panel_operand(engine, width, &panel->queries, arena);
        lay_out_panel_operand(engine, value_width, &panel->out_gradients, arena);
        panel->panel.values = take_floats(arena, round_up(width, LANES) * PANEL_ROWS);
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
        if (panel->vague_rows) measure_weights(&state, panel);
    }
    return state;
}

static void prefetch_operand(const struct backward *state, const struct matrix *matrix,
                             struct tile_operand *operand, struct range keys) {
    const int64_t count = has_contiguous_rows(&matrix->tensor) ? length(keys) : 0;
    operand->packed.is_current = false;
    locate_rows(state->job, &matrix->tensor, keys, operand->cache_rows);
    operand->prefetchers[0] = spread_rows(operand->cache_rows, count, row_bytes(matrix),
                                          state->panel_count * BACKWARD_KEY_TILE / MAX_BROADCASTS);
}

static bool step_to_next_tile(struct backward *state, struct tile_walk *walk) {
    if (!next_tile(walk)) return false;
    const struct range next = live_keys_at(state->job, walk->next_origin);
    prefetch_operand(state, &state->job->cache->k, &state->keys, next);
    prefetch_operand(state, &state->job->cache->v, &state->values, next);
    state->key_addends.is_current = false;
    return true;
}

/* ---- dQ, dK and dV ---- */

static const struct packed_tile *key_addends(struct backward *state) {
    const struct engine *engine = engine_of(state->job);
    if (engine->backward->adds_packed_keys && !state->tile->mixed) return &state->keys.packed;
    pack_tile(state, &state->job->cache->k, engine->backward->pack_addends, engine->pv->lane_keys,
              &state->key_addends);
    return &state->key_addends;
}

static void add_to_queries(struct backward *state, struct gradient_panel *panel, float *gradients,
                           struct prefetcher *prefetchers) {
    const struct engine *engine = engine_of(state->job);
    const struct packed_tile *addends = key_addends(state);
    const struct range keys = keys_within(state->tile);
    alignas(CACHE_LINE) float ones[PANEL_ROWS];
    for (int row = 0; row < PANEL_ROWS; row++) ones[row] = 1;
    const struct panel_product product = {
        .panel = gradients + keys.begin * PANEL_ROWS,
        .packed = addends->rows + keys.begin / engine->pv->lane_keys * addends->stride,
        .stride = addends->stride,
        .count = round_up(state->job->cache->k.width, PANEL_GRAIN),
        .depth = length(keys),
        .results = panel->panel.values,
        .rescale = ones,
        .prefetchers = prefetchers,
    };
    engine->backward->add_keys(vectors_in(panel), &product, state->spare_pairs);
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
    const struct backward_engine *engine = engine_of(job)->backward;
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

        k.panels[slot] = (struct band_share){gradients, &panel->queries, rows};
        v.panels[slot] = (struct band_share){weights, &panel->out_gradients, rows};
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
    if (wanted->k.tensor.data) engine->add_band(&k, state->spare_pairs);
    if (wanted->v.tensor.data) engine->add_band(&v, state->spare_pairs);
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
