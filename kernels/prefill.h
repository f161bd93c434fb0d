/* Attention for many rows: each key tile is staged once, and every panel of the job runs over it.
 */
#ifndef LOWTRI_KERNELS_PREFILL_H
#define LOWTRI_KERNELS_PREFILL_H

#include "kernels/finish.h"
#include "kernels/panel_softmax.h"
#include "kernels/staging.h"

enum { MIN_PASS_ROWS = 2 * LANES, MIN_SAVED_KEYS = 16 };

struct panel {
    alignas(CACHE_LINE) float tops[PANEL_ROWS];
    float sums[PANEL_ROWS];
    float *queries; /* [width][row] */
    float *values;  /* [value_width][row]: the running output */
    bool saw_mixed_tile;
    bool pending; /* takes part in the current sweep over the keys */
    struct row_set set;
};

struct prefill {
    const struct job *job;
    bool pairs;
    int64_t key_stride, value_stride;
    int64_t panel_count;
    struct panel *panels;
    struct tile *tile;
    float *keys, *values; /* the staged tile */
    float *scores;        /* [key][row] */
    float *terms;
    float *spare_rows;        /* LANES rows of Q on their way in */
    struct row_total *totals; /* LANES rows of output on their way out */
    const char **key_rows, **value_rows;
    struct lookahead next_keys, next_values;
};

static struct prefill lay_out_prefill(const struct job *job, struct arena *arena) {
    const lowtri_attention *args = &job->call->args;
    const size_t tile = (size_t)job->method.key_tile;
    struct prefill state = {.job = job, .pairs = job->method.uses_bf16_dot};
    const int64_t key_words = words_in(args->width, state.pairs);
    state.key_stride = staged_stride(key_words);
    state.value_stride = staged_stride(args->value_width);
    state.panel_count = divide_up(length(job->rows), PANEL_ROWS);

    state.panels = arena_take(arena, (size_t)state.panel_count * sizeof(struct panel));
    state.tile = arena_take(arena, sizeof(struct tile));
    state.keys = arena_take(arena, tile * (size_t)state.key_stride * sizeof(float));
    state.values = arena_take(arena, tile * (size_t)state.value_stride * sizeof(float));
    state.scores = arena_take(arena, tile * PANEL_ROWS * sizeof(float));
    state.terms = arena_take(arena, tile * LANES * sizeof(float));
    state.spare_rows = arena_take(arena, LANES * (size_t)state.key_stride * sizeof(float));
    state.totals = arena_take(arena, LANES * row_total_bytes(args->value_width));
    state.key_rows = arena_take(arena, tile * sizeof(char *));
    state.value_rows = arena_take(arena, tile * sizeof(char *));
    const size_t line = PANEL_ROWS * sizeof(float);
    for (int64_t i = 0; i < state.panel_count; i++) {
        float *queries = arena_take(arena, (size_t)round_up(key_words, LANES) * line);
        float *values = arena_take(arena, (size_t)round_up(args->value_width, LANES) * line);
        if (!state.panels) continue;
        state.panels[i].queries = queries;
        state.panels[i].values = values;
    }
    return state;
}

static void pack_queries(const struct prefill *state, struct panel *panel) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const float scale = score_scale(job);
    for (int first = 0; first < panel->set.count; first += LANES) {
        const char *rows[LANES];
        for (int i = 0; i < LANES; i++) {
            const bool exists = first + i < panel->set.count;
            rows[i] = exists ? query_address(job, &panel->set.rows[first + i]) : zero_row;
        }
        stage_rows(state->spare_rows, state->key_stride, &args->q, rows, LANES, args->width,
                   state->pairs);
        for (int64_t word = 0; word < words_in(args->width, state->pairs); word += LANES) {
            transpose_square(panel->queries + word * PANEL_ROWS + first, PANEL_ROWS,
                             state->spare_rows + word, state->key_stride, !state->pairs, scale);
        }
    }
}

static void reset_panel(struct panel *panel, int64_t value_width) {
    for (int row = 0; row < PANEL_ROWS; row++) {
        panel->tops[row] = NO_SCORE;
        panel->sums[row] = 0;
    }
    memset(panel->values, 0, (size_t)round_up(value_width, LANES) * PANEL_ROWS * sizeof(float));
    panel->saw_mixed_tile = false;
    panel->pending = true;
}

static void stage_tile(const struct prefill *state) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const struct range keys = round_out(state->tile->live, PANEL_GRAIN);
    const int64_t first = keys.begin - state->tile->origin, count = length(keys);
    locate_rows(job, &args->k, keys, state->key_rows);
    locate_rows(job, &args->v, keys, state->value_rows);
    stage_rows(state->keys + first * state->key_stride, state->key_stride, &args->k,
               state->key_rows, count, args->width, state->pairs);
    stage_values(state->values + words_in(first, state->pairs) * state->value_stride,
                 state->value_stride, &args->v, state->value_rows, count, args->value_width,
                 state->pairs);
}

/* Spreads the prefetches of one tensor's next tile over the `items` that each panel steps through.
 */
static struct lookahead look_ahead(const struct prefill *state, const lowtri_tensor *tensor,
                                   int64_t width, int64_t origin, const char **rows,
                                   int64_t items) {
    const struct job *job = state->job;
    const int64_t count = min64(job->method.key_tile, job->keys.end - origin);
    if (count <= 0 || !job->method.prefetch || !has_contiguous_rows(tensor))
        return (struct lookahead){0};
    locate_rows(job, tensor, (struct range){origin, origin + count}, rows);
    const int64_t steps = state->panel_count * divide_up(items, MAX_ITEMS);
    return (struct lookahead){rows, bytes_in(tensor->type, width), (int)count,
                              (int)divide_up(count, steps)};
}

/* Runs some rows of a panel, starting at a whole vector, over the staged tile. */
static void attend_rows(struct prefill *state, struct panel *panel, struct range rows,
                        bool guarded) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const struct tile *tile = state->tile;
    const bool pairs = state->pairs;
    const struct range keys = keys_within(tile);
    const int64_t key_count = length(keys);
    const int vectors = (int)divide_up(length(rows), LANES);

    const struct product scoring = {
        .panel = panel->queries + rows.begin,
        .words = state->keys + keys.begin * state->key_stride,
        .stride = state->key_stride,
        .item_count = key_count,
        .depth = round_up(words_in(args->width, pairs), PANEL_GRAIN),
        .results = state->scores + keys.begin * PANEL_ROWS + rows.begin,
        .scale = score_scale(job),
        .lookahead = &state->next_keys,
    };
    panel_scores(vectors, pairs, &scoring);
    if (args->softcap != 0)
        apply_softcap(scoring.results, key_count, PANEL_ROWS, vectors, args->softcap);

    alignas(CACHE_LINE) float rescale[PANEL_ROWS];
    for (int row = (int)rows.begin; row < rows.end; row += LANES) {
        float *scores = state->scores + row;
        if (has_terms(job, tile))
            add_terms_to_lanes(job, &panel->set, row, tile, state->terms, scores);
        vec_store(rescale + row,
                  softmax_lanes(pairs, tile, row, scores, panel->tops + row, panel->sums + row));
    }

    const int64_t first_step = words_in(keys.begin, pairs);
    const struct product weighing = {
        .panel = state->scores + first_step * PANEL_ROWS + rows.begin,
        .words = state->values + first_step * state->value_stride,
        .stride = state->value_stride,
        .item_count = round_up(args->value_width, PANEL_GRAIN),
        .depth = words_in(key_count, pairs),
        .results = panel->values + rows.begin,
        .rescale = rescale + rows.begin,
        .lookahead = &state->next_values,
    };
    panel->saw_mixed_tile |= tile->mixed;
    if (guarded && tile->mixed)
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

static void sweep_keys(struct prefill *state, struct reach reach, bool guarded) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    for (int64_t origin = next_tile(job, reach, 0), next = 0; origin < job->keys.end;
         origin = next) {
        next = next_tile(job, reach, origin + job->method.key_tile);
        bool staged = false;
        for (int64_t i = 0; i < state->panel_count; i++) {
            struct panel *panel = &state->panels[i];
            if (!panel->pending ||
                !classify_tile(job, &panel->set, origin, PANEL_GRAIN, state->tile))
                continue;
            if (!staged) {
                stage_tile(state);
                state->next_keys = look_ahead(state, &args->k, args->width, next, state->key_rows,
                                              job->method.key_tile);
                state->next_values = look_ahead(state, &args->v, args->value_width, next,
                                                state->value_rows, args->value_width);
                staged = true;
            }
            struct pass passes[2];
            const int pass_count = split_panel(job, &panel->set, state->tile, passes);
            for (int pass = 0; pass < pass_count; pass++) {
                if (narrow_tile(state->tile, passes[pass]))
                    attend_rows(state, panel, passes[pass].rows, guarded);
            }
        }
    }
}

static bool is_finite_panel(const struct panel *panel, int64_t value_width) {
    for (int first = 0; first < panel->set.count; first += LANES) {
        const uint64_t rows = bits_between(0, min64(LANES, panel->set.count - first));
        if (rows & ~(uint64_t)finite_lanes(panel->values + first, value_width, PANEL_ROWS))
            return false;
    }
    return true;
}

static void deliver_panel(const struct prefill *state, const struct panel *panel) {
    const int64_t width = state->job->call->args.value_width;
    const int64_t stride = (int64_t)(row_total_bytes(width) / sizeof(float));
    for (int first = 0; first < panel->set.count; first += LANES) {
        for (int64_t column = 0; column < width; column += LANES) {
            transpose_square(state->totals->values + column, stride,
                             panel->values + column * PANEL_ROWS + first, PANEL_ROWS, false, 1);
        }
        for (int row = first; row < min64(first + LANES, panel->set.count); row++) {
            struct row_total *total = row_total_at(state->totals, row - first, width);
            total->top = panel->tops[row];
            total->sum = panel->sums[row];
            deliver_row(state->job, &panel->set, row, total);
        }
    }
}

INLINE struct range panel_rows(const struct job *job, int64_t panel) {
    const int64_t first = job->rows.begin + panel * PANEL_ROWS;
    return (struct range){first, min64(first + PANEL_ROWS, job->rows.end)};
}

__attribute__((nonnull)) static void prefill(const struct job *job, void *scratch) {
    const int64_t value_width = job->call->args.value_width;
    struct prefill state = lay_out_prefill(job, &(struct arena){scratch, 0});
    struct reach reach = {0};
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct panel *panel = &state.panels[i];
        describe_rows(job, panel_rows(job, i), &panel->set);
        reach = reach_hull(reach, panel->set.by_any);
        pack_queries(&state, panel);
        reset_panel(panel, value_width);
    }
    sweep_keys(&state, reach, false);

    /* A hidden V that is not finite can only have shown as a result that is not finite. */
    bool redo = false;
    for (int64_t i = 0; i < state.panel_count; i++) {
        struct panel *panel = &state.panels[i];
        panel->pending = false;
        if (panel->saw_mixed_tile && !is_finite_panel(panel, value_width)) {
            reset_panel(panel, value_width);
            redo = true;
        }
    }
    if (redo) sweep_keys(&state, reach, true);
    for (int64_t i = 0; i < state.panel_count; i++) deliver_panel(&state, &state.panels[i]);
}

#endif
