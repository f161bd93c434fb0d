/* Attention for many rows: each key tile is packed once, and every panel of the job runs over it.
 *
 * After that copy, formats, pages and strides that collide in the CPU's cache make no difference.
 * Only a job with too few rows to share its cost reads f32 in place.
 *
 * Whatever will come from memory next is prefetched during the products: the next K and V, the next
 * panel's bias, the Q of a panel about to start, and the output of one about to finish. Short heads
 * share a job, so that this goes on from one head into the next. */
#include "kernels/base/bits.h"
#include "kernels/base/cache_rows.h"
#include "kernels/masks/tile_walk.h"
#include "kernels/masks/weightless.h"
#include "kernels/prefill/guard.h"
#include "kernels/prefill/rescore.h"
#include "kernels/prefill/softmax.h"
#include "kernels/softmax/dropout.h"
#include "kernels/softmax/scores.h"

enum {
    MOST_IN_PLACE_ROWS = 64,
    COLLIDING_STRIDE = 2048, /* rows a multiple of this apart crowd into a few of L1's sets */
};

enum { CACHE_AHEAD, QUERIES_AHEAD, BIAS_AHEAD }; /* an operand's prefetchers */

/* The tile's K or V, and what to prefetch while multiplying by it. */
struct operand {
    float *packed;
    const float *rows; /* from the tile's origin: the packed ones, or the cache's own */
    int64_t stride;
    bool is_current;
    const char **cache_rows; /* of this tile, then of the next */
    const char **query_rows; /* in Q beside K, and in the output beside V */
    struct prefetcher prefetchers[PREFETCHERS];
};

struct prefill {
    const struct job *job, *next_head; /* each of one head; the latter may be NULL */
    bool guarded;
    int64_t panel_count;
    struct panel *panels;
    struct tile_walk walk;
    int64_t first_origin;
    const char **bias_rows;
    struct tile *tile;
    struct operand keys, values;
    float *scores; /* [key][row] */
    float *spare_bias, *spare_rows;
    struct fine_operand *fine_queries, fine_keys; /* the former for each panel */
    struct rescoring_room rescoring_room;
};

static struct operand lay_out_operand(size_t key_tile, int64_t row_length, struct arena *arena) {
    struct operand operand = {0};
    operand.packed =
        arena_take(arena, key_tile * (size_t)padded_stride(row_length) * sizeof(float));
    operand.cache_rows = arena_take(arena, key_tile * sizeof(char *));
    operand.query_rows = arena_take(arena, PANEL_ROWS * sizeof(char *));
    return operand;
}

static struct prefill lay_out(const struct job *job, struct arena *arena) {
    const size_t key_tile = (size_t)job->method.key_tile, line = PANEL_ROWS * sizeof(float);
    struct prefill state = {.job = job};
    const int64_t depth = lanes_to_reserve(job, QK, job->cache->k.width);
    const int64_t value_width = job->cache->v.width;
    state.panel_count = divide_up(length(job->rows), PANEL_ROWS);
    state.panels = arena_take(arena, (size_t)state.panel_count * sizeof(struct panel));
    state.tile = arena_take(arena, sizeof(struct tile));
    state.keys = lay_out_operand(key_tile, depth, arena);
    state.values = lay_out_operand(key_tile, lanes_to_reserve(job, PV, value_width), arena);
    state.bias_rows = arena_take(arena, PANEL_ROWS * sizeof(char *));
    state.scores = arena_take(arena, key_tile * line);
    state.spare_bias = arena_take(arena, (key_tile + 1) * sizeof(vec));
    state.spare_rows = arena_take(arena, 2 * spare_rows_bytes(job));
    state.fine_queries = arena_take(arena, (size_t)state.panel_count * sizeof *state.fine_queries);
    state.fine_keys = lay_out_fine_keys(job, job->cache->k.width, arena);
    state.rescoring_room = lay_out_rescoring_room(job, arena);
    for (int64_t i = 0; i < state.panel_count; i++) {
        const struct fine_operand fine = lay_out_fine_rows(job, job->cache->k.width, arena);
        float *queries = arena_take(arena, (size_t)round_up(depth, LANES) * line);
        float *values = arena_take(arena, (size_t)round_up(value_width, LANES) * line);
        if (!state.panels) continue;
        state.panels[i].queries = queries;
        state.panels[i].values = values;
        state.fine_queries[i] = fine;
    }
    return state;
}

/* Spreads the prefetches of `count` rows over products with this many broadcasts in all. */
INLINE struct prefetcher prefetch_during(const struct job *job, const struct matrix *matrix,
                                         const char **rows, int64_t count, int64_t broadcasts) {
    if (!job->method.prefetch || !has_contiguous_rows(&matrix->tensor)) count = 0;
    return spread_rows(rows, count, row_bytes(matrix), divide_up(broadcasts, MAX_BROADCASTS));
}

static bool can_read_in_place(const struct prefill *state, const struct matrix *matrix,
                              struct range keys) {
    return length(state->job->rows) <= MOST_IN_PLACE_ROWS &&
           matrix->tensor.token_stride % COLLIDING_STRIDE != 0 &&
           state->job->method.engine == ENGINE_F32 && holds_rows_of(matrix, LOWTRI_F32) &&
           matrix->width % PANEL_GRAIN == 0 && !state->job->sequence->page_table &&
           keys.begin == state->tile->origin && contains(state->tile->live, keys);
}

/* A transposed row has room for a vector that starts at its last step. */
INLINE int64_t packed_stride(const struct job *job, enum product_kind kind,
                             const struct matrix *matrix) {
    const struct engine *engine = engine_of(job);
    if (kind == QK) return padded_stride(engine->qk->row_lanes(matrix->width));
    return padded_stride(engine->pv->is_transposed
                             ? job->method.key_tile / engine->pv->lane_keys + LANES
                             : engine->pv->row_lanes(matrix->width));
}

INLINE int64_t offset_of_key(const struct engine *engine, enum product_kind kind, int64_t key,
                             int64_t stride) {
    if (kind == QK) return key * stride;
    return key / engine->pv->lane_keys * (engine->pv->is_transposed ? 1 : stride);
}

/* Each operand is packed just before its first product, which then finds it in L1. */
static void pack_operand(const struct prefill *state, enum product_kind kind,
                         struct operand *operand) {
    if (operand->is_current) return;
    operand->is_current = true;
    const struct job *job = state->job;
    const struct engine *engine = engine_of(job);
    const struct matrix *matrix = kind == QK ? &job->cache->k : &job->cache->v;
    const struct range keys = whole_grains(state->tile, state->tile->live, PANEL_GRAIN);
    if (can_read_in_place(state, matrix, keys)) {
        operand->rows =
            (const float *)row_address(&matrix->tensor, job->sequence->index, job->kv_head,
                                       job->sequence->first_key + keys.begin);
        operand->stride = matrix->tensor.token_stride / (int64_t)sizeof(float);
    } else {
        const int64_t first_key = keys.begin - state->tile->origin;
        operand->rows = operand->packed;
        operand->stride = packed_stride(job, kind, matrix);
        locate_rows(job, &matrix->tensor, keys, operand->cache_rows);
        (kind == QK ? engine->qk->pack_keys : engine->pv->pack_values)(&(struct packing){
            operand->packed + offset_of_key(engine, kind, first_key, operand->stride),
            operand->stride, matrix, operand->cache_rows, length(keys),
            staging_in(job, state->spare_rows)});
    }

    const bool changes_head = state->walk.next_origin >= job->keys.end && state->next_head;
    const struct range next =
        live_keys_at(job, changes_head ? state->first_origin : state->walk.next_origin);
    int64_t broadcasts = 0;
    for (int64_t i = 0; i < state->panel_count; i++) {
        if (state->panels[i].progress <= RUNNING)
            broadcasts += kind == QK ? length(keys) : matrix->width;
    }
    locate_rows(changes_head ? state->next_head : job, &matrix->tensor, next, operand->cache_rows);
    operand->prefetchers[CACHE_AHEAD] =
        prefetch_during(job, matrix, operand->cache_rows, length(next), broadcasts);
}

/* Of the panel after this one, which after the last is the next head's first. */
static void prefetch_queries(struct prefill *state, int64_t index) {
    const struct job *job = state->job;
    const bool changes_head = index + 1 == state->panel_count;
    if (changes_head && !state->next_head) return;
    const struct row_set *set = &state->panels[changes_head ? 0 : index + 1].set;
    const int64_t offset = changes_head ? job->query->group * job->query->q.tensor.head_stride : 0;
    const char **rows = state->keys.query_rows;
    for (int i = 0; i < set->count; i++) rows[i] = query_address(job, &set->rows[i]) + offset;
    state->keys.prefetchers[QUERIES_AHEAD] =
        prefetch_during(job, &job->query->q, rows, set->count, length(state->tile->keys));
}

static void prefetch_output(struct prefill *state, const struct row_set *set) {
    const struct job *job = state->job;
    const struct matrix *out = &job->output->out;
    const char **rows = state->values.query_rows;
    for (int i = 0; i < set->count; i++) rows[i] = output_address(job, &set->rows[i]);
    state->values.prefetchers[QUERIES_AHEAD] =
        prefetch_during(job, out, rows, set->count, out->width);
}

/* Of the panel after this one, which after the last is the first on the next tile. Each product
 * fetches half of the rows. */
static void prefetch_bias(struct prefill *state, int64_t index) {
    const struct job *job = state->job;
    const lowtri_tensor *bias = &job->score->bias;
    const bool changes_tile = index + 1 == state->panel_count;
    const struct row_set *set = &state->panels[changes_tile ? 0 : index + 1].set;
    const struct range keys =
        changes_tile ? live_keys_at(job, state->walk.next_origin) : state->tile->live;
    const int64_t stride = bias->element_stride;
    if (!job->method.prefetch || is_empty(keys) || !bias->token_stride || stride <= 0 ||
        stride > CACHE_LINE)
        return;
    const char **rows = state->bias_rows;
    for (int i = 0; i < set->count; i++)
        rows[i] = mask_address(job, bias, &set->rows[i]) + keys.begin * stride;
    const int64_t half = set->count / 2, bytes = length(keys) * stride;
    state->keys.prefetchers[BIAS_AHEAD] =
        spread_rows(rows, half, bytes, divide_up(length(state->tile->keys), MAX_BROADCASTS));
    state->values.prefetchers[BIAS_AHEAD] = spread_rows(
        rows + half, set->count - half, bytes, divide_up(job->cache->v.width, MAX_BROADCASTS));
}

/* Returns whether the product's maxima hold. */
static bool score_rows(struct prefill *state, const struct panel *panel, struct range rows,
                       const struct panel_product *qk) {
    const struct job *job = state->job;
    if (!rescores(job)) {
        engine_of(job)->qk->multiply((int)divide_up(length(rows), LANES), qk);
        return true;
    }
    const struct rescoring task = {
        .job = job,
        .tile = state->tile,
        .room = &state->rescoring_room,
        .tolerance =
            job->score->precision == LOWTRI_PRECISION_FAST ? FAST_TOLERANCE : HALF_TOLERANCE,
        .rows = {&job->query->q, &panel->set, qk->scale},
        .keys = &job->cache->k,
        .fine_rows = &state->fine_queries[panel - state->panels],
        .fine_keys = &state->fine_keys,
    };
    return multiply_and_rescore(&task, rows, qk);
}

/* Runs some rows of a panel, starting at a whole vector, over the tile. */
static void attend_rows(struct prefill *state, struct panel *panel, struct range rows) {
    const struct job *job = state->job;
    const struct engine *engine = engine_of(job);
    const struct tile *tile = state->tile;
    const struct range keys = keys_within(tile);
    const int vectors = (int)divide_up(length(rows), LANES);
    alignas(CACHE_LINE) float new_maxima[PANEL_ROWS], rescale[PANEL_ROWS];
    memcpy(new_maxima, panel->maxima, sizeof new_maxima);

    pack_operand(state, QK, &state->keys);
    const struct panel_product qk = {
        .panel = panel->queries + rows.begin,
        .packed = state->keys.rows + keys.begin * state->keys.stride,
        .stride = state->keys.stride,
        .count = length(keys),
        .depth = job->cache->k.width,
        .results = state->scores + keys.begin * PANEL_ROWS + rows.begin,
        .scale = score_scale(job),
        .maxima = new_maxima + rows.begin,
        .prefetchers = state->keys.prefetchers,
    };
    const bool has_maxima = score_rows(state, panel, rows, &qk);
    TRACE(job->trace, pairs[ALGORITHM_PREFILL][job->method.engine],
          length(rows) * live_key_count(tile, tile->keys));

    const float softcap = job->score->softcap;
    const bool adds_bias = has_bias(job, tile),
               keeps_maxima = has_maxima && softcap == 0 && !adds_bias;
    if (softcap != 0) apply_softcap(qk.results, length(keys), PANEL_ROWS, vectors, softcap);
    for (int row = (int)rows.begin; row < rows.end; row += LANES) {
        float *scores = state->scores + row;
        if (adds_bias) add_bias_to_lanes(job, &panel->set, row, tile, state->spare_bias, scores);
        vec_store(rescale + row, softmax_lanes(engine->pv, panel, row, tile, scores,
                                               keeps_maxima ? new_maxima + row : NULL));
        if (has_dropout(job)) drop_lanes(job, &panel->set, row, tile, scores);
    }

    struct operand *values = &state->values;
    struct panel_product pv = {
        .panel = qk.results,
        .count = round_up(job->cache->v.width, PANEL_GRAIN),
        .depth = length(keys),
        .results = panel->values + rows.begin,
        .rescale = rescale + rows.begin,
        .spare = state->rescoring_room.scores,
        .prefetchers = values->prefetchers,
    };
    panel->saw_mixed_tile |= tile->mixed;
    if (state->guarded && tile->mixed) {
        pv.stride = packed_stride(job, PV, &job->cache->v);
        values->is_current = false;
        multiply_guarded(&(struct guard){job, tile, values->packed, values->cache_rows,
                                         state->spare_bias, state->spare_rows},
                         &pv, rows);
        return;
    }
    pack_operand(state, PV, values);
    pv.stride = values->stride;
    pv.packed = values->rows + offset_of_key(engine, PV, keys.begin, pv.stride);
    engine->pv->multiply(vectors, &pv);
}

static void advance_panel(struct prefill *state, int64_t index) {
    const struct job *job = state->job;
    struct panel *panel = &state->panels[index];
    const bool is_last = is_last_tile_for(&state->walk, &panel->set);
    if (classify_tile(job, &panel->set, state->walk.origin, state->tile)) {
        if (panel->progress == WAITING) {
            start_panel(job, panel, state->spare_rows);
            forget(&state->fine_queries[index]);
            prefetch_queries(state, index);
        }
        if (is_last && !job->parts) prefetch_output(state, &panel->set);
        if (state->tile->biased) prefetch_bias(state, index);

        struct subtile subtiles[2];
        const int count = split_tile(job, &panel->set, state->tile, subtiles);
        for (int i = 0; i < count; i++) {
            if (select_subtile(state->tile, subtiles[i]))
                attend_rows(state, panel, subtiles[i].rows);
        }
        TRACE(job->trace, tiles, 1);
    }
    if (is_last) finish_panel(job, panel, state->spare_rows, state->guarded);
}

/* Takes every waiting panel to its end. */
static void sweep_keys(struct prefill *state, struct reach reach) {
    state->walk = walk_tiles(state->job, reach);
    state->first_origin = state->walk.next_origin;
    while (next_tile(&state->walk)) {
        state->keys.is_current = state->values.is_current = false;
        forget(&state->fine_keys);
        for (int64_t i = 0; i < state->panel_count; i++) {
            if (state->panels[i].progress <= RUNNING) advance_panel(state, i);
        }
    }
    for (int64_t i = 0; i < state->panel_count; i++) {
        if (state->panels[i].progress == WAITING) /* the job has no tile at all */
            finish_panel(state->job, &state->panels[i], state->spare_rows, state->guarded);
    }
}

static void redo_panels(struct prefill *state, struct reach reach, enum panel_progress need) {
    bool any = false;
    for (int64_t i = 0; i < state->panel_count; i++) {
        if (state->panels[i].progress != need) continue;
        state->panels[i].progress = WAITING;
        any = true;
    }
    if (any) sweep_keys(state, reach);
}

static void attend_head(struct prefill *state, struct job *head, struct reach reach) {
    state->job = head;
    state->guarded = false;
    for (int64_t i = 0; i < state->panel_count; i++) {
        state->panels[i].progress = WAITING;
        state->panels[i].owed_rows = bits_between(0, state->panels[i].set.count);
        hide_weightless_keys(head, &state->panels[i].set, state->tile);
    }
    sweep_keys(state, reach);

    state->guarded = true;
    redo_panels(state, reach, NEEDS_GUARD);
    head->method.engine = ENGINE_F32;
    redo_panels(state, reach, NEEDS_F32);
}

__attribute__((nonnull)) static void prefill(const struct job *job, void *scratch) {
    struct prefill state = lay_out(job, &(struct arena){scratch, 0});
    struct reach reach = {0};
    for (int64_t i = 0; i < state.panel_count; i++) {
        describe_rows(job, rows_of_set(job, i, PANEL_ROWS), &state.panels[i].set);
        reach = reach_hull(reach, state.panels[i].set.by_any);
    }
    struct job heads[2] = {job_of_head(job, 0), *job};
    for (int64_t head = 0; head < job->head_count; head++) {
        const bool is_last = head + 1 == job->head_count;
        if (!is_last) heads[(head + 1) % 2] = job_of_head(job, head + 1);
        state.next_head = is_last ? NULL : &heads[(head + 1) % 2];
        attend_head(&state, &heads[head % 2], reach);
        for (int64_t i = 0; !is_last && i < state.panel_count; i++)
            move_to_next_kv_head(job, &state.panels[i].set);
    }
}

static size_t scratch_bytes(const struct job *job) {
    struct arena measure = {0};
    lay_out(job, &measure);
    return measure.used;
}

const struct algorithm prefill_algorithm PER_SIMD(prefill_algorithm) = {
    .id = ALGORITHM_PREFILL,
    .row_step = PANEL_ROWS,
    .set_rows = PANEL_ROWS,
    .half_set_rows = PANEL_VECTORS >= 4 ? PANEL_ROWS / 2 : 0, /* one vector would idle the pipes */
    .key_grain = PANEL_GRAIN,
    .most_heads = 16,
    .least_part_keys = 1024,
    .scratch_bytes = scratch_bytes,
    .attend = prefill,
};
