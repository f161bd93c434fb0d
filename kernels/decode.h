/* Attention for a few rows over a long cache, which is read once, in place. */
#ifndef LOWTRI_KERNELS_DECODE_H
#define LOWTRI_KERNELS_DECODE_H

#include "kernels/decode_stream.h"
#include "kernels/finish.h"
#include "kernels/score_rules.h"

static struct decode lay_out_decode(const struct job *job, struct arena *arena) {
    const lowtri_attention *args = &job->call->args;
    const size_t rows = (size_t)length(job->rows), column = rows * sizeof(float);
    const size_t listed = 2 * DECODE_TILE_KEYS + (size_t)job->method.prefetch;
    struct decode state = {
        .job = job,
        .head_count = job->head_count,
        .query_stride = round_up(args->width, MAX_LANES),
        .value_stride = round_up(args->value_width, MAX_LANES),
    };
    state.heads = arena_take(arena, (size_t)job->head_count * sizeof *state.heads);
    state.tile = arena_take(arena, sizeof(struct tile));
    state.terms = arena_take(arena, DECODE_TILE_KEYS * sizeof(float));
    if (!has_contiguous_rows(&args->k) || !has_contiguous_rows(&args->v)) {
        const size_t stride = (size_t)staged_stride(max64(args->width, args->value_width));
        state.staged = arena_take(arena, MAX_SLICE_KEYS * stride * sizeof(float));
    }
    for (int64_t i = 0; i < job->head_count; i++) {
        struct decode_head unplaced, *head = state.heads ? &state.heads[i] : &unplaced;
        head->job = job_of_head(job, i);
        head->set = arena_take(arena, sizeof(struct row_set));
        head->queries = arena_take(arena, (size_t)state.query_stride * column);
        head->scores = arena_take(arena, DECODE_TILE_KEYS * column);
        head->tile_values = arena_take(arena, (size_t)state.value_stride * column);
        head->lane_sums = arena_take(arena, LANES * column);
        head->rescale = arena_take(arena, column);
        head->totals = arena_take(arena, rows * row_total_bytes(args->value_width));
        head->rows = arena_take(arena, listed * sizeof(char *));
    }
    return state;
}

static void start_rows(const struct decode *state, const struct decode_head *head,
                       struct range rows) {
    const struct job *job = &head->job;
    const lowtri_attention *args = &job->call->args;
    const float scale = score_scale(job);
    describe_rows(job, rows, head->set);
    memset(head->tile_values, 0, (size_t)(head->set->count * state->value_stride) * sizeof(float));
    for (int row = 0; row < head->set->count; row++) {
        float *query = head->queries + row * state->query_stride;
        widen_row(query, &args->q, query_address(job, &head->set->rows[row]), args->width);
        for (int64_t column = 0; column < args->width; column += LANES)
            vec_store(query + column, vec_load(query + column) * scale);
        if (HAS_INT8_DOT && job->method.uses_int8_dot) quantise_query(query, args->width);

        clear_total(row_total_at(head->totals, row, args->value_width), args->value_width);
        vec_store(head->lane_sums + row * LANES, vec_zero());
    }
}

/* Turns products into final scores, with -inf for what is hidden. */
static void apply_rules(const struct decode *state, const struct decode_head *head) {
    const struct job *job = &head->job;
    const struct tile *tile = state->tile;
    const struct range keys = keys_within(tile);
    const float softcap = job->call->args.softcap;
    if (softcap != 0)
        apply_softcap(head->scores + keys.begin, head->set->count, DECODE_TILE_KEYS,
                      length(keys) / LANES, softcap);

    const bool adds_terms = has_terms(job, tile);
    if (!adds_terms && !tile->mixed) return;
    const vec_u32 probe = ((vec_u32){0} + 1) << vec_lane_numbers();
    for (int row = 0; row < head->set->count; row++) {
        if (adds_terms) load_terms(job, &head->set->rows[row], tile, state->terms);
        for (int64_t key = keys.begin; key < keys.end; key += LANES) {
            float *address = head->scores + row * DECODE_TILE_KEYS + key;
            vec score = vec_load(address);
            if (adds_terms) score += vec_load(state->terms + key);
            if (tile->mixed) {
                const uint32_t bits = tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS;
                score = vec_keep(score, (vec_u32){0} + bits, probe, vec_splat(-INFINITY));
            }
            vec_store(address, score);
        }
    }
}

/* Turns the tile's scores into weights. */
static void softmax_rows(const struct decode *state, const struct decode_head *head) {
    const struct range keys = keys_within(state->tile);
    const int64_t width = state->job->call->args.value_width;
    for (int row = 0; row < head->set->count; row++) {
        struct row_total *total = row_total_at(head->totals, row, width);
        float *scores = head->scores + row * DECODE_TILE_KEYS;
        vec tops = vec_splat(total->top);
        for (int64_t key = keys.begin; key < keys.end; key += LANES)
            tops = vec_max(vec_load(scores + key), tops);
        const float top = vec_top(tops);

        vec sum = vec_zero();
        for (int64_t key = keys.begin; key < keys.end; key += LANES) {
            const vec weight = vec_exp(vec_load(scores + key) - top);
            vec_store(scores + key, weight);
            sum += weight;
        }
        const vec rescale = vec_exp(vec_splat(total->top - top));
        float *lane_sums = head->lane_sums + row * LANES;
        vec_store(lane_sums, vec_fma(vec_load(lane_sums), rescale, sum));
        head->rescale[row] = rescale[0];
        total->top = top;
    }
}

/* Adds the tile's PV to the running output, and clears it for the next tile. */
static void add_tile_values(const struct decode *state, const struct decode_head *head) {
    const int64_t width = state->job->call->args.value_width;
    for (int row = 0; row < head->set->count; row++) {
        float *values = row_total_at(head->totals, row, width)->values;
        float *addends = head->tile_values + row * state->value_stride;
        const vec rescale = vec_splat(head->rescale[row]);
        for (int64_t column = 0; column < width; column += LANES) {
            vec_store(values + column,
                      vec_fma(vec_load(values + column), rescale, vec_load(addends + column)));
            vec_store(addends + column, vec_zero());
        }
    }
}

/* Moves to the first tile from `column` on that some row sees. */
static bool seek_tile(const struct decode *state, int64_t column) {
    const struct job *job = state->job;
    const struct row_set *set = state->heads->set;
    for (; (column = next_tile(job, set->by_any, column)) < job->keys.end;
         column += DECODE_TILE_KEYS) {
        if (classify_tile(job, set, column, LANES, state->tile)) return true;
    }
    return false;
}

static void score_tile(const struct decode *state) {
    list_rows(state);
    multiply_tile(SCORES, state);
    for (int64_t i = 0; i < state->head_count; i++) apply_rules(state, &state->heads[i]);
}

/* Leaves the totals of `rows` in each head, but for their sums, which stay spread over lanes. */
static void decode_rows(struct decode *state, struct range rows) {
    const struct decode_head *heads = state->heads;
    for (int64_t i = 0; i < state->head_count; i++) start_rows(state, &heads[i], rows);
    for (int64_t column = 0; seek_tile(state, column);
         column = state->tile->origin + DECODE_TILE_KEYS) {
        score_tile(state);
        for (int64_t i = 0; i < state->head_count; i++) softmax_rows(state, &heads[i]);
        multiply_tile(VALUES, state);
        for (int64_t i = 0; i < state->head_count; i++) add_tile_values(state, &heads[i]);
        state->saw_mixed_tile |= state->tile->mixed;
    }
}

INLINE const struct row_total *final_total(const struct decode_head *head, int row) {
    struct row_total *total = row_total_at(head->totals, row, head->job.call->args.value_width);
    total->sum = vec_sum(vec_load(head->lane_sums + row * LANES));
    return total;
}

static void deliver_head(const struct decode *state, struct decode_head *head) {
    const struct job *job = &head->job;
    const int64_t vectors = divide_up(job->call->args.value_width, LANES);
    uint64_t suspects = 0;
    for (int row = 0; row < head->set->count; row++) {
        const struct row_total *total = final_total(head, row);
        if (state->saw_mixed_tile &&
            finite_lanes(total->values, vectors, LANES) != bits_between(0, LANES))
            suspects |= UINT64_C(1) << row;
        else
            deliver_row(job, head->set, row, total);
    }
    /* A V that only another row sees may not be finite. Alone, a row reads only its own keys. */
    for (; suspects; suspects &= suspects - 1) {
        const int64_t row = job->rows.begin + __builtin_ctzll(suspects);
        struct decode alone = *state;
        alone.job = job;
        alone.heads = head;
        alone.head_count = 1;
        decode_rows(&alone, (struct range){row, row + 1});
        deliver_row(job, head->set, 0, final_total(head, 0));
    }
}

__attribute__((nonnull)) static void decode(const struct job *job, void *scratch) {
    struct decode state = lay_out_decode(job, &(struct arena){scratch, 0});
    prefetch_first_keys(&state);
    decode_rows(&state, job->rows);
    for (int64_t i = 0; i < state.head_count; i++) deliver_head(&state, &state.heads[i]);
}

#endif
