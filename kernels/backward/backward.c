/* The backward pass: prefill's sweep, with each tile's weights recomputed from the LSE. One sweep
 * gives dQ, which stays in the panels, and the job's share of dK and dV. After a coarse forward
 * pass it is cut in two: see correction.h. */
#include "kernels/backward/correction.h"
#include "kernels/backward/key_sums.h"
#include "kernels/backward/rows.h"
#include "kernels/backward/scores.h"
#include "kernels/masks/tile_walk.h"
#include "kernels/masks/weightless.h"

/* The register tiles that a product takes over one tile's keys. */
enum { TILE_STEPS = BACKWARD_KEY_TILE * PANEL_VECTORS / PANEL_SUMS };

static float *take_floats(struct arena *arena, int64_t count) {
    return arena_take(arena, (size_t)count * sizeof(float));
}

static struct packed_tile lay_out_tile(int64_t rows, int64_t lanes, struct arena *arena) {
    const int64_t stride = padded_stride(lanes);
    return (struct packed_tile){.rows = take_floats(arena, rows * stride), .stride = stride};
}

static struct tile_operand lay_out_tile_operand(const struct job *job, int64_t width,
                                                struct arena *arena) {
    struct tile_operand operand = {0};
    operand.packed = lay_out_tile(BACKWARD_KEY_TILE, engine_of(job)->qk->row_lanes(width), arena);
    operand.fine = lay_out_fine_keys(job, width, arena);
    operand.cache_rows = arena_take(arena, BACKWARD_KEY_TILE * sizeof(char *));
    return operand;
}

static void lay_out_panel_operand(const struct engine *engine, int64_t width,
                                  struct panel_operand *operand, struct arena *arena) {
    const int64_t steps = round_up(engine->qk->row_lanes(width), LANES);
    operand->lanes = take_floats(arena, steps * PANEL_ROWS);
    operand->addends = take_floats(arena, round_up(width, PANEL_ROWS) * PANEL_ROWS /
                                              engine->backward->pv->lane_keys);
}

/* What the first of two sweeps keeps of a panel and a tile. */
static int64_t kept_floats(const struct job *job) {
    return kept_floats_per_pair(job) * TILE_FLOATS;
}

static struct backward lay_out(const struct job *job, struct arena *arena) {
    const struct engine *engine = engine_of(job);
    const int64_t width = job->cache->k.width, value_width = job->cache->v.width;
    struct backward state = {.job = job, .panel_count = divide_up(length(job->rows), PANEL_ROWS)};
    state.panels = arena_take(arena, (size_t)state.panel_count * sizeof *state.panels);
    state.tile = arena_take(arena, sizeof *state.tile);
    state.keys = lay_out_tile_operand(job, width, arena);
    state.values = lay_out_tile_operand(job, value_width, arena);
    state.key_addends = lay_out_tile(BACKWARD_KEY_TILE / engine->backward->pv->lane_keys,
                                     engine->backward->pv->row_lanes(width), arena);
    float *slopes = take_floats(arena, TILE_FLOATS);
    for (struct tile_buffers *buffers = state.band; buffers < state.band + BAND_PANELS; buffers++) {
        buffers->weights = take_floats(arena, TILE_FLOATS);
        buffers->gradients = take_floats(arena, TILE_FLOATS);
        buffers->softcap_slopes = slopes;
    }
    state.spare_sums = take_floats(arena, BACKWARD_KEY_TILE * key_sum_stride(job->cache));
    state.spare_bias = take_floats(arena, (BACKWARD_KEY_TILE + 1) * LANES);
    state.spare_rows = arena_take(arena, 2 * spare_rows_bytes(job));
    state.spare_pairs = take_floats(arena, SPARE_PAIRS);
    state.rescoring_room = lay_out_rescoring_room(job, arena);
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct gradient_panel unplaced, *panel = state.panels ? &state.panels[i] : &unplaced;
        lay_out_panel_operand(engine, width, &panel->queries, arena);
        lay_out_panel_operand(engine, value_width, &panel->out_gradients, arena);
        panel->fine_queries = lay_out_fine_rows(job, width, arena);
        panel->fine_out_gradients = lay_out_fine_rows(job, value_width, arena);
        panel->panel.values = take_floats(arena, round_up(width, LANES) * PANEL_ROWS);
    }
    const int64_t tiles = divide_up(max64(length(job->keys), 0), BACKWARD_KEY_TILE) + 1;
    if (corrects_rows(job))
        state.kept = take_floats(arena, state.panel_count * tiles * kept_floats(job));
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
        hide_weightless_keys(job, &panel->panel.set, state.tile);
        state.reach = reach_hull(state.reach, panel->panel.set.by_any);
        start_gradient_panel(&state, panel);
    }
    return state;
}

static void prefetch_operand(const struct backward *state, const struct matrix *matrix,
                             struct tile_operand *operand, struct range keys) {
    const int64_t count = has_contiguous_rows(&matrix->tensor) ? length(keys) : 0;
    leave_tile(operand);
    locate_rows(state->job, &matrix->tensor, keys, operand->cache_rows);
    operand->prefetchers[TILE_AHEAD] =
        spread_rows(operand->cache_rows, count, row_bytes(matrix),
                    state->panel_count * BACKWARD_KEY_TILE / MAX_BROADCASTS);
}

static bool step_to_next_tile(struct backward *state, struct tile_walk *walk) {
    if (!next_tile(walk)) return false;
    const struct range next = live_keys_at(state->job, walk->next_origin);
    prefetch_operand(state, &state->job->cache->k, &state->keys, next);
    prefetch_operand(state, &state->job->cache->v, &state->values, next);
    state->key_addends.is_current = false;
    /* A second sweep takes no QK, during which K would be fetched. */
    if (state->kept) state->addend_prefetchers[TILE_AHEAD] = state->keys.prefetchers[TILE_AHEAD];
    return true;
}

/* Visits each panel that sees each tile, with that tile classified for it. */
INLINE void sweep_panels(struct backward *state,
                         void (*visit)(struct backward *, struct gradient_panel *, const void *),
                         const void *argument) {
    for (struct tile_walk walk = walk_tiles(state->job, state->reach);
         step_to_next_tile(state, &walk);) {
        for (int64_t i = 0; i < state->panel_count; i++) {
            struct gradient_panel *panel = &state->panels[i];
            if (classify_tile(state->job, &panel->panel.set, walk.origin, state->tile))
                visit(state, panel, argument);
        }
    }
}

/* ---- The rows' statistics ---- */

/* Both sweeps take them in the same order. Only a softcap gets room for its slopes. */
static struct tile_buffers next_kept_buffers(struct backward *state) {
    float *first = state->kept;
    state->kept += kept_floats(state->job);
    return (struct tile_buffers){first, first + TILE_FLOATS, first + 2 * TILE_FLOATS};
}

static void keep_tile(struct backward *state, struct gradient_panel *panel,
                      UNUSED const void *none) {
    const struct tile_buffers buffers = next_kept_buffers(state);
    /* Each product fetches half of the next buffers, whose stores would otherwise wait. */
    const int64_t half = kept_floats(state->job) / 2, bytes = half * (int64_t)sizeof(float);
    state->keys.prefetchers[KEPT_AHEAD] = spread_long_run(state->kept, bytes, TILE_STEPS);
    state->values.prefetchers[KEPT_AHEAD] = spread_long_run(state->kept + half, bytes, TILE_STEPS);
    differentiate_and_sum(state, panel, buffers);
}

static void settle_statistics(struct backward *state) {
    for (int64_t i = 0; i < state->panel_count; i++)
        if (state->panels[i].vague_rows) measure_weights(state, &state->panels[i]);
    if (state->kept) {
        float *first = state->kept;
        sweep_panels(state, keep_tile, NULL);
        state->kept = first;
    }
    for (int64_t i = 0; i < state->panel_count; i++) {
        if (state->kept) find_corrections(state, &state->panels[i]);
        if (state->gradients->statistics) save_statistics(state, &state->panels[i]);
    }
}

/* ---- dQ, dK and dV ---- */

static const struct packed_tile *key_addends(struct backward *state) {
    const struct engine *engine = engine_of(state->job);
    const struct matrix *k = &state->job->cache->k;
    /* QK's floats can stand in where no key is hidden. */
    if (state->job->method.engine == ENGINE_F32 && !state->tile->mixed) {
        pack_tile(state, k, engine->qk->pack_keys, 1, &state->keys.packed);
        return &state->keys.packed;
    }
    pack_tile(state, k, engine->backward->pack_addends, engine->backward->pv->lane_keys,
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
        .packed = addends->rows + keys.begin / engine->backward->pv->lane_keys * addends->stride,
        .stride = addends->stride,
        .count = round_up(state->job->cache->k.width, PANEL_GRAIN),
        .depth = length(keys),
        .results = panel->panel.values,
        .rescale = ones,
        .spare = state->spare_pairs,
        .prefetchers = prefetchers,
    };
    engine->backward->add_keys(vectors_in(panel), &product);
}

/* Its panels may be trimmed to different keys. */
static void clear_outside(float *buffer, struct range own, struct range all) {
    const size_t line = PANEL_ROWS * sizeof(float);
    if (contains(own, all)) return;
    memset(buffer + all.begin * PANEL_ROWS, 0, (size_t)(own.begin - all.begin) * line);
    memset(buffer + own.end * PANEL_ROWS, 0, (size_t)(all.end - own.end) * line);
}

/* Sums that are not new are on their way from memory, for this tile's to be added to them. */
static void open_tile_sums(struct backward *state, const struct key_sums *sums, int64_t tile,
                           int64_t steps) {
    const int64_t bytes = BACKWARD_KEY_TILE * sums->stride * (int64_t)sizeof(float);
    if (!sums->is_touched[tile] && !sums->is_in_output) {
        state->tile_sums = memset(tile_of(sums, tile), 0, (size_t)bytes);
        sums->is_touched[tile] = true;
        return;
    }
    if (!state->has_spare_sums) memset(state->spare_sums, 0, (size_t)bytes);
    state->has_spare_sums = true;
    state->tile_sums = state->spare_sums;
    if (sums->is_in_output) return;
    state->addend_prefetchers[SUMS_AHEAD] =
        spread_run((const char *)tile_of(sums, tile), bytes, steps);
}

/* What the first sweep kept for it, during this band's dK and dV. */
static struct prefetcher prefetch_next_band(const struct backward *state) {
    const struct cache_view *cache = state->job->cache;
    const int64_t runs =
        divide_up(cache->k.width, PANEL_ROWS) + divide_up(cache->v.width, PANEL_ROWS);
    const int64_t bytes = BAND_PANELS * kept_floats(state->job) * (int64_t)sizeof(float);
    return spread_long_run(state->kept, bytes, runs * TILE_STEPS);
}

/* P and dS of a panel in the tile at hand, computed now or kept from the first sweep. */
static struct tile_buffers score_gradients(struct backward *state, struct gradient_panel *panel,
                                           int slot) {
    const struct tile_buffers buffers = state->kept ? next_kept_buffers(state) : state->band[slot];
    if (state->kept)
        correct_scores(state, panel, buffers);
    else
        differentiate_scores(state, panel, buffers);
    if (state->job->score->softcap != 0) undo_softcap(state, panel, buffers);
    return buffers;
}

static void differentiate_band(struct backward *state, struct range panels, int64_t origin,
                               const struct key_sums *sums) {
    const struct job *job = state->job;
    const struct backward_engine *engine = engine_of(job)->backward;
    const struct gradient_view *wanted = state->gradients;
    struct band_product k = {.stride = sums->stride, .width = job->cache->k.width};
    struct band_product v = {.stride = sums->stride, .width = job->cache->v.width};
    struct tile_buffers buffers[BAND_PANELS];
    struct range own_keys[BAND_PANELS];
    struct prefetcher *prefetchers = state->addend_prefetchers;
    for (int64_t i = panels.begin; i < panels.end; i++) {
        struct gradient_panel *panel = &state->panels[i];
        if (!classify_tile(job, &panel->panel.set, origin, state->tile)) continue;
        const int slot = k.panel_count++, rows = panel->panel.set.count;
        if (!state->tile_sums)
            open_tile_sums(state, sums, origin / BACKWARD_KEY_TILE,
                           (state->panel_count - i) * divide_up(k.width, MAX_BROADCASTS));
        buffers[slot] = score_gradients(state, panel, slot);
        if (wanted->q.tensor.data)
            add_to_queries(state, panel, buffers[slot].gradients, prefetchers);

        k.panels[slot] = (struct band_share){buffers[slot].gradients, &panel->queries, rows};
        v.panels[slot] = (struct band_share){buffers[slot].weights, &panel->out_gradients, rows};
        own_keys[slot] = keys_within(state->tile);
        k.keys = hull(k.keys, own_keys[slot]);
    }
    if (!k.panel_count) return;
    for (int slot = 0; slot < k.panel_count; slot++) {
        clear_outside(buffers[slot].weights, own_keys[slot], k.keys);
        clear_outside(buffers[slot].gradients, own_keys[slot], k.keys);
    }
    struct prefetcher kept_ahead = {0};
    if (state->kept) kept_ahead = prefetch_next_band(state);
    k.ahead = v.ahead = &kept_ahead;
    k.sums = state->tile_sums;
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
    settle_statistics(&state);
    if (!wants_qkv(gradients)) return;
    for (struct tile_walk walk = walk_tiles(job, state.reach); step_to_next_tile(&state, &walk);) {
        for (int64_t first = 0; first < state.panel_count; first += BAND_PANELS) {
            const struct range band = {first, min64(first + BAND_PANELS, state.panel_count)};
            differentiate_band(&state, band, walk.origin, sums);
        }
        if (state.tile_sums == state.spare_sums)
            move_into_tile(job, gradients, sums, walk.origin / BACKWARD_KEY_TILE, state.spare_sums);
        state.tile_sums = NULL;
    }
    for (int64_t i = 0; gradients->q.tensor.data && i < state.panel_count; i++)
        write_query_gradients(&state, &state.panels[i]);
}

/* ---- The bias ---- */

static void add_tile_to_bias(struct backward *state, struct gradient_panel *panel,
                             const void *bias_sums) {
    differentiate_scores(state, panel, state->band[0]);
    const struct bias_sums *sums = bias_sums;
    const struct row_set *set = &panel->panel.set;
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
                scale * state->band->gradients[(key - tile->origin) * PANEL_ROWS + i];
    }
}

__attribute__((nonnull)) static void add_to_bias(const struct job *job,
                                                 const struct gradient_view *gradients,
                                                 const struct bias_sums *sums, void *scratch) {
    struct backward state = start(job, gradients, scratch);
    for (int64_t i = 0; i < state.panel_count; i++) load_statistics(&state, &state.panels[i]);
    sweep_panels(&state, add_tile_to_bias, sums);
}

const struct backward_kernels backward_kernels PER_SIMD(backward_kernels) = {
    .scratch_bytes = scratch_bytes,
    .differentiate = differentiate,
    .add_key_sums = add_key_sums,
    .write_key_sums = write_key_sums,
    .add_to_bias = add_to_bias,
};
