/* Attention for a few rows over a long cache, which is read once, in place. */
#ifndef LOWTRI_KERNELS_DECODE_H
#define LOWTRI_KERNELS_DECODE_H

#include "kernels/finish.h"
#include "kernels/row_products.h"
#include "kernels/score_rules.h"
#include "kernels/staging.h"

struct decode {
    const struct job *job;
    struct row_set *set;
    struct tile *tile;
    int64_t query_stride;
    float *queries;
    float *scores; /* [row][DECODE_TILE_KEYS], from the tile's origin */
    float *terms;
    float *lane_sums; /* [row][LANES]: the sums of weights, added across only at the end */
    struct row_total *totals;
    const char **rows, **ahead;
    float *staged; /* only for a cache whose rows are not contiguous */
};

static struct decode lay_out_decode(const struct job *job, struct arena *arena) {
    const lowtri_attention *args = &job->call->args;
    const size_t rows = (size_t)length(job->rows);
    struct decode state = {.job = job, .query_stride = round_up(args->width, MAX_LANES)};
    state.set = arena_take(arena, sizeof(struct row_set));
    state.tile = arena_take(arena, sizeof(struct tile));
    state.queries = arena_take(arena, rows * (size_t)state.query_stride * sizeof(float));
    state.scores = arena_take(arena, rows * DECODE_TILE_KEYS * sizeof(float));
    state.terms = arena_take(arena, DECODE_TILE_KEYS * sizeof(float));
    state.lane_sums = arena_take(arena, rows * sizeof(vec));
    state.totals = arena_take(arena, rows * row_total_bytes(args->value_width));
    state.rows = arena_take(arena, DECODE_TILE_KEYS * sizeof(char *));
    state.ahead = arena_take(arena, DECODE_TILE_KEYS * sizeof(char *));
    if (!has_contiguous_rows(&args->k) || !has_contiguous_rows(&args->v)) {
        const size_t stride = (size_t)staged_stride(max64(args->width, args->value_width));
        state.staged = arena_take(arena, DECODE_TILE_KEYS * stride * sizeof(float));
    }
    return state;
}

/* Keys that no row sees are not read at all. */
INLINE void skip_unseen_rows(const struct decode *state) {
    const struct tile *tile = state->tile;
    for (int64_t first = tile->keys.begin; first < tile->keys.end; first += LANES) {
        const int64_t key = first - tile->origin;
        uint32_t seen = 0;
        for (int row = 0; row < state->set->count; row++)
            seen |= tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS;
        for (uint64_t unseen = bits_between(0, LANES) & ~seen; unseen; unseen &= unseen - 1)
            state->rows[first - tile->keys.begin + __builtin_ctzll(unseen)] = zero_row;
    }
}

static struct listed_rows list_rows(const struct decode *state, const lowtri_tensor *tensor,
                                    int64_t width) {
    const struct job *job = state->job;
    const struct range keys = state->tile->keys;
    struct listed_rows list = {tensor->type, width, length(keys), state->rows, state->rows};
    locate_rows(job, tensor, keys, state->rows);
    if (state->tile->mixed) skip_unseen_rows(state);

    if (!has_contiguous_rows(tensor)) {
        const int64_t stride = staged_stride(width);
        stage_rows(state->staged, stride, tensor, state->rows, list.count, width, false);
        for (int64_t i = 0; i < list.count; i++)
            state->rows[i] = (const char *)(state->staged + i * stride);
        list.type = LOWTRI_F32;
    } else if (job->method.prefetch) {
        const int64_t distance = job->method.prefetch;
        locate_rows(job, tensor, (struct range){keys.begin + distance, keys.end + distance},
                    state->ahead);
        list.ahead = state->ahead;
    }
    return list;
}

static void start_rows(const struct decode *state, struct range rows) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const float scale = score_scale(job);
    describe_rows(job, rows, state->set);
    for (int row = 0; row < state->set->count; row++) {
        float *query = state->queries + row * state->query_stride;
        widen_row(query, &args->q, query_address(job, &state->set->rows[row]), args->width);
        for (int64_t column = 0; column < args->width; column += LANES)
            vec_store(query + column, vec_load(query + column) * scale);

        clear_total(row_total_at(state->totals, row, args->value_width), args->value_width);
        vec_store(state->lane_sums + row * LANES, vec_zero());
    }
}

/* Leaves the final scores of the current tile, with -inf for what is hidden. */
static void score_tile(const struct decode *state) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const struct tile *tile = state->tile;
    const struct range keys = keys_within(tile);
    const int row_count = state->set->count;

    row_scores(&(struct row_product){
        .cache = list_rows(state, &args->k, args->width),
        .row_count = row_count,
        .inputs = state->queries,
        .input_stride = state->query_stride,
        .results = state->scores + keys.begin,
        .result_stride = DECODE_TILE_KEYS,
    });
    if (args->softcap != 0)
        apply_softcap(state->scores + keys.begin, row_count, DECODE_TILE_KEYS, length(keys) / LANES,
                      args->softcap);

    const bool adds_terms = has_terms(job, tile);
    if (!adds_terms && !tile->mixed) return;
    const vec_u32 probe = ((vec_u32){0} + 1) << vec_lane_numbers();
    for (int row = 0; row < row_count; row++) {
        if (adds_terms) load_terms(job, &state->set->rows[row], tile, state->terms);
        for (int64_t key = keys.begin; key < keys.end; key += LANES) {
            float *address = state->scores + row * DECODE_TILE_KEYS + key;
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

/* Turns the tile's scores into weights, and gives the factor for what each row held before. */
static void softmax_tile(const struct decode *state, float *rescale) {
    const struct range keys = keys_within(state->tile);
    const int64_t width = state->job->call->args.value_width;
    for (int row = 0; row < state->set->count; row++) {
        struct row_total *total = row_total_at(state->totals, row, width);
        float *scores = state->scores + row * DECODE_TILE_KEYS;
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
        const vec factor = vec_exp(vec_splat(total->top - top));
        float *lane_sums = state->lane_sums + row * LANES;
        vec_store(lane_sums, vec_fma(vec_load(lane_sums), factor, sum));
        rescale[row] = factor[0];
        total->top = top;
    }
}

/* Moves to the first tile from `column` on that some row sees. */
static bool seek_tile(const struct decode *state, int64_t column) {
    const struct job *job = state->job;
    for (; (column = next_tile(job, state->set->by_any, column)) < job->keys.end;
         column += DECODE_TILE_KEYS) {
        if (classify_tile(job, state->set, column, LANES, state->tile)) return true;
    }
    return false;
}

/* Leaves the totals of `rows`, and says whether any tile was mixed. */
static bool decode_rows(const struct decode *state, struct range rows) {
    const lowtri_attention *args = &state->job->call->args;
    const struct tile *tile = state->tile;
    bool saw_mixed_tile = false;
    start_rows(state, rows);
    for (int64_t column = 0; seek_tile(state, column); column = tile->origin + DECODE_TILE_KEYS) {
        float rescale[DECODE_ROWS];
        score_tile(state);
        softmax_tile(state, rescale);
        row_values(&(struct row_product){
            .cache = list_rows(state, &args->v, args->value_width),
            .row_count = state->set->count,
            .inputs = state->scores + keys_within(tile).begin,
            .input_stride = DECODE_TILE_KEYS,
            .results = state->totals->values,
            .result_stride = (int64_t)(row_total_bytes(args->value_width) / sizeof(float)),
            .rescale = rescale,
        });
        saw_mixed_tile |= tile->mixed;
    }
    for (int row = 0; row < state->set->count; row++) {
        row_total_at(state->totals, row, args->value_width)->sum =
            vec_sum(vec_load(state->lane_sums + row * LANES));
    }
    return saw_mixed_tile;
}

__attribute__((nonnull)) static void decode(const struct job *job, void *scratch) {
    const int64_t width = job->call->args.value_width;
    const struct decode state = lay_out_decode(job, &(struct arena){scratch, 0});
    const bool saw_mixed_tile = decode_rows(&state, job->rows);

    bool suspect[DECODE_ROWS] = {false};
    const int row_count = state.set->count;
    for (int row = 0; row < row_count; row++) {
        const struct row_total *total = row_total_at(state.totals, row, width);
        suspect[row] = saw_mixed_tile && finite_lanes(total->values, divide_up(width, LANES),
                                                      LANES) != bits_between(0, LANES);
        if (!suspect[row]) deliver_row(job, state.set, row, total);
    }
    /* A V that only another row sees may not be finite. Alone, a row reads only its own keys. */
    for (int row = 0; row < row_count; row++) {
        if (!suspect[row]) continue;
        decode_rows(&state, (struct range){job->rows.begin + row, job->rows.begin + row + 1});
        deliver_row(job, state.set, 0, state.totals);
    }
}

#endif
