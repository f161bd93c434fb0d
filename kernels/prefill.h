/* Attention for many rows: each key tile is staged once, and every panel of the job runs over it.
 *
 * Whatever will come from memory next is prefetched during the products: the next K and V, the Q of
 * a panel about to start, and the output of one about to finish. */
#ifndef LOWTRI_KERNELS_PREFILL_H
#define LOWTRI_KERNELS_PREFILL_H

#include "kernels/panel.h"
#include "kernels/panel_softmax.h"

enum { MIN_PASS_ROWS = 2 * LANES, MIN_SAVED_KEYS = 16 };

/* One side of the staged tile, and what to prefetch while multiplying by it. */
struct staged {
    float *words;
    int64_t stride;
    bool is_current;
    const char **cache_rows, **panel_rows;
    struct lookahead lookaheads[LOOKAHEADS]; /* of those two lists */
};

struct prefill {
    const struct job *job;
    bool pairs, guarded;
    int64_t panel_count;
    struct panel *panels;
    struct tile *tile;
    int64_t next_origin;
    struct staged keys, values;
    float *scores; /* [key][row] */
    float *terms, *spare_rows;
};

static struct staged lay_out_staged(size_t key_tile, int64_t words, struct arena *arena) {
    struct staged staged = {.stride = staged_stride(words)};
    staged.words = arena_take(arena, key_tile * (size_t)staged.stride * sizeof(float));
    staged.cache_rows = arena_take(arena, key_tile * sizeof(char *));
    staged.panel_rows = arena_take(arena, PANEL_ROWS * sizeof(char *));
    return staged;
}

static struct prefill lay_out_prefill(const struct job *job, struct arena *arena) {
    const lowtri_attention *args = &job->call->args;
    const size_t key_tile = (size_t)job->method.key_tile, line = PANEL_ROWS * sizeof(float);
    struct prefill state = {.job = job, .pairs = job->method.uses_bf16_dot};
    const int64_t key_words = words_in(args->width, state.pairs);
    state.panel_count = divide_up(length(job->rows), PANEL_ROWS);
    state.panels = arena_take(arena, (size_t)state.panel_count * sizeof(struct panel));
    state.tile = arena_take(arena, sizeof(struct tile));
    state.keys = lay_out_staged(key_tile, key_words, arena);
    state.values = lay_out_staged(key_tile, args->value_width, arena);
    state.scores = arena_take(arena, key_tile * line);
    state.terms = arena_take(arena, key_tile * sizeof(vec));
    state.spare_rows = arena_take(arena, spare_rows_bytes(args));
    for (int64_t i = 0; i < state.panel_count; i++) {
        float *queries = arena_take(arena, (size_t)round_up(key_words, LANES) * line);
        float *values = arena_take(arena, (size_t)round_up(args->value_width, LANES) * line);
        if (!state.panels) continue;
        state.panels[i].queries = queries;
        state.panels[i].values = values;
    }
    return state;
}

/* Spreads the prefetches of `count` rows over products of `items` items in all. */
INLINE struct lookahead look_ahead(const struct job *job, const lowtri_tensor *tensor,
                                   int64_t width, const char **rows, int64_t count, int64_t items) {
    if (!job->method.prefetch || !has_contiguous_rows(tensor)) count = 0;
    return spread_rows(rows, count, bytes_in(tensor->type, width), divide_up(items, MAX_ITEMS));
}

/* Each side is staged just before its first product, which then finds it in L1. */
static void stage_side(const struct prefill *state, enum product_kind kind, struct staged *side) {
    if (side->is_current) return;
    side->is_current = true;
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const lowtri_tensor *tensor = kind == SCORES ? &args->k : &args->v;
    const int64_t width = kind == SCORES ? args->width : args->value_width;
    const struct range keys = round_out(state->tile->live, PANEL_GRAIN);
    const int64_t first = keys.begin - state->tile->origin;
    locate_rows(job, tensor, keys, side->cache_rows);
    if (kind == SCORES)
        stage_rows(side->words + first * side->stride, side->stride, tensor, side->cache_rows,
                   length(keys), width, state->pairs);
    else
        stage_values(side->words + words_in(first, state->pairs) * side->stride, side->stride,
                     tensor, side->cache_rows, length(keys), width, state->pairs);

    const struct range next = {state->next_origin,
                               min64(state->next_origin + job->method.key_tile, job->keys.end)};
    int64_t items = 0;
    for (int64_t i = 0; i < state->panel_count; i++) {
        if (state->panels[i].stage <= RUNNING) items += kind == SCORES ? length(keys) : width;
    }
    locate_rows(job, tensor, next, side->cache_rows);
    side->lookaheads[0] = look_ahead(job, tensor, width, side->cache_rows, length(next), items);
}

static void look_ahead_to_queries(struct prefill *state, const struct panel *panel) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const char **rows = state->keys.panel_rows;
    for (int i = 0; i < panel->set.count; i++) rows[i] = query_address(job, &panel->set.rows[i]);
    state->keys.lookaheads[1] =
        look_ahead(job, &args->q, args->width, rows, panel->set.count, length(state->tile->keys));
}

static void look_ahead_to_output(struct prefill *state, const struct panel *panel) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const char **rows = state->values.panel_rows;
    for (int i = 0; i < panel->set.count; i++)
        rows[i] = output_of(job, panel->set.rows[i].head, panel->set.rows[i].query).address;
    state->values.lookaheads[1] =
        look_ahead(job, &args->out, args->value_width, rows, panel->set.count, args->value_width);
}

/* Runs some rows of a panel, starting at a whole vector, over the tile. */
static void attend_rows(struct prefill *state, struct panel *panel, struct range rows) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const struct tile *tile = state->tile;
    const bool pairs = state->pairs;
    const struct range keys = keys_within(tile);
    const int vectors = (int)divide_up(length(rows), LANES);
    alignas(CACHE_LINE) float new_tops[PANEL_ROWS], rescale[PANEL_ROWS];
    memcpy(new_tops, panel->tops, sizeof new_tops);

    stage_side(state, SCORES, &state->keys);
    const struct product scoring = {
        .panel = panel->queries + rows.begin,
        .words = state->keys.words + keys.begin * state->keys.stride,
        .stride = state->keys.stride,
        .item_count = length(keys),
        .depth = round_up(words_in(args->width, pairs), PANEL_GRAIN),
        .results = state->scores + keys.begin * PANEL_ROWS + rows.begin,
        .scale = score_scale(job),
        .tops = new_tops + rows.begin,
        .lookaheads = state->keys.lookaheads,
    };
    panel_scores(vectors, pairs, &scoring);

    const bool caps = args->softcap != 0, adds_terms = has_terms(job, tile);
    if (caps) apply_softcap(scoring.results, length(keys), PANEL_ROWS, vectors, args->softcap);
    for (int row = (int)rows.begin; row < rows.end; row += LANES) {
        float *scores = state->scores + row;
        if (adds_terms) add_terms_to_lanes(job, &panel->set, row, tile, state->terms, scores);
        vec_store(rescale + row, softmax_lanes(pairs, tile, row, scores,
                                               caps || adds_terms ? NULL : new_tops + row,
                                               panel->tops + row, panel->sums + row));
    }

    stage_side(state, VALUES, &state->values);
    const int64_t first_step = words_in(keys.begin, pairs);
    const struct product weighing = {
        .panel = state->scores + first_step * PANEL_ROWS + rows.begin,
        .words = state->values.words + first_step * state->values.stride,
        .stride = state->values.stride,
        .item_count = round_up(args->value_width, PANEL_GRAIN),
        .depth = words_in(length(keys), pairs),
        .results = panel->values + rows.begin,
        .rescale = rescale + rows.begin,
        .lookaheads = state->values.lookaheads,
    };
    panel->saw_mixed_tile |= tile->mixed;
    if (state->guarded && tile->mixed)
        guarded_panel_values(vectors, pairs, &weighing, tile, (int)rows.begin);
    else
        panel_values(vectors, pairs, &weighing);
}

/* On a diagonal, the halves of a panel see different keys. They run apart if that saves enough to
 * pay for a narrower register tile. */
static int split_panel(const struct job *job, const struct row_set *set, const struct tile *tile,
                       struct pass passes[2]) {
    const int half = PANEL_ROWS / 2;
    if (tile->mixed && half >= MIN_PASS_ROWS && set->count > half && !job->method.computes_hidden) {
        passes[0] = trim_tile(tile, (struct range){0, half}, PANEL_GRAIN);
        passes[1] = trim_tile(tile, (struct range){half, set->count}, PANEL_GRAIN);
        const int64_t saved =
            2 * length(tile->keys) - length(passes[0].keys) - length(passes[1].keys);
        if (saved >= MIN_SAVED_KEYS) return 2;
    }
    passes[0] = (struct pass){{0, set->count}, tile->keys, tile->mixed};
    return 1;
}

static void advance_panel(struct prefill *state, int64_t index, int64_t origin) {
    const struct job *job = state->job;
    struct panel *panel = &state->panels[index];
    const bool is_last = next_tile(job, panel->set.by_any, state->next_origin) >= job->keys.end;
    if (classify_tile(job, &panel->set, origin, PANEL_GRAIN, state->tile)) {
        if (panel->stage == WAITING) {
            start_panel(job, panel, state->spare_rows);
            if (index + 1 < state->panel_count) look_ahead_to_queries(state, panel + 1);
        }
        if (is_last && !job->partials) look_ahead_to_output(state, panel);

        struct pass passes[2];
        const int pass_count = split_panel(job, &panel->set, state->tile, passes);
        for (int i = 0; i < pass_count; i++) {
            if (narrow_tile(state->tile, passes[i])) attend_rows(state, panel, passes[i].rows);
        }
    }
    if (is_last) finish_panel(job, panel, state->spare_rows, state->guarded);
}

/* Takes every waiting panel to its end. */
static void sweep_keys(struct prefill *state, struct reach reach) {
    const struct job *job = state->job;
    for (int64_t origin = next_tile(job, reach, 0); origin < job->keys.end;
         origin = state->next_origin) {
        state->next_origin = next_tile(job, reach, origin + job->method.key_tile);
        state->keys.is_current = state->values.is_current = false;
        for (int64_t i = 0; i < state->panel_count; i++) {
            if (state->panels[i].stage <= RUNNING) advance_panel(state, i, origin);
        }
    }
    for (int64_t i = 0; i < state->panel_count; i++) {
        if (state->panels[i].stage == WAITING) /* the job has no tile at all */
            finish_panel(job, &state->panels[i], state->spare_rows, state->guarded);
    }
}

__attribute__((nonnull)) static void prefill(const struct job *job, void *scratch) {
    struct prefill state = lay_out_prefill(job, &(struct arena){scratch, 0});
    struct reach reach = {0};
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct panel *panel = &state.panels[i];
        describe_rows(job, panel_rows(job, i), &panel->set);
        panel->stage = WAITING;
        reach = reach_hull(reach, panel->set.by_any);
    }
    sweep_keys(&state, reach);

    for (int64_t i = 0; i < state.panel_count; i++) {
        if (state.panels[i].stage != SUSPECT) continue;
        state.panels[i].stage = WAITING;
        state.guarded = true;
    }
    if (state.guarded) sweep_keys(&state, reach);
}

#endif
