/* Attention for a few rows over a long cache, which is read once, in place. */
#ifndef LOWTRI_KERNELS_DECODE_H
#define LOWTRI_KERNELS_DECODE_H

#include "kernels/finish.h"
#include "kernels/row_products.h"
#include "kernels/score_rules.h"
#include "kernels/staging.h"

/* One KV head of a job. */
struct decode {
    struct job job;
    const struct job *whole_job;
    bool saw_mixed_tile;
    int64_t query_stride;
    float *queries;
    float *lane_sums; /* [row][LANES]: the sums of weights, added across only at the end */
    struct row_total *totals;
    struct row_set *set;

    /* For the tile at hand, and shared by the heads. */
    struct tile *tile;
    float *scores; /* [row][DECODE_TILE_KEYS], from the tile's origin */
    float *terms;
    const char **rows; /* of the tile, then of what to prefetch */
    float *staged;     /* only for a cache whose rows are not contiguous */
};

static void lay_out_decode(const struct job *job, struct arena *arena, struct decode *heads) {
    const lowtri_attention *args = &job->call->args;
    const size_t rows = (size_t)length(job->rows);
    struct decode state = {.whole_job = job, .query_stride = round_up(args->width, MAX_LANES)};
    state.tile = arena_take(arena, sizeof(struct tile));
    state.scores = arena_take(arena, rows * DECODE_TILE_KEYS * sizeof(float));
    state.terms = arena_take(arena, DECODE_TILE_KEYS * sizeof(float));
    const int64_t ahead = max64(job->method.prefetch, DECODE_TILE_KEYS + MAX_JOB_HEADS);
    state.rows = arena_take(arena, (size_t)(DECODE_TILE_KEYS + ahead) * sizeof(char *));
    if (!has_contiguous_rows(&args->k) || !has_contiguous_rows(&args->v)) {
        const size_t stride = (size_t)staged_stride(max64(args->width, args->value_width));
        state.staged = arena_take(arena, DECODE_TILE_KEYS * stride * sizeof(float));
    }
    int64_t head = 0;
    do {
        state.job = job_of_head(job, head);
        state.set = arena_take(arena, sizeof(struct row_set));
        state.queries = arena_take(arena, rows * (size_t)state.query_stride * sizeof(float));
        state.lane_sums = arena_take(arena, rows * sizeof(vec));
        state.totals = arena_take(arena, rows * row_total_bytes(args->value_width));
        heads[head] = state;
    } while (++head < job->head_count);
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

/* Heads that interleave in memory fetch the next tile together, in the order of its addresses. */
static void locate_share_ahead(const struct decode *state, const lowtri_tensor *tensor,
                               const char **ahead) {
    const struct job *whole = state->whole_job;
    const int64_t head_count = whole->head_count, stride = tensor->head_stride;
    const int64_t index = state->job.kv_head - whole->kv_head,
                  next = state->tile->origin + DECODE_TILE_KEYS;
    const struct range share = {next + index * DECODE_TILE_KEYS / head_count,
                                next + (index + 1) * DECODE_TILE_KEYS / head_count};
    const char *tokens[DECODE_TILE_KEYS];
    const int64_t token_count = length(intersection(share, whole->keys));
    locate_rows(whole, tensor, share, tokens);
    int64_t count = 0;
    for (int64_t token = 0; token < token_count; token++) {
        for (int64_t head = 0; head < head_count; head++)
            ahead[count++] = tokens[token] + head * stride;
    }
    for (; count < DECODE_TILE_KEYS; count++) ahead[count] = zero_row;
}

static struct listed_rows list_rows(const struct decode *state, const lowtri_tensor *tensor,
                                    int64_t width) {
    const struct job *job = &state->job;
    const struct range keys = state->tile->keys;
    const bool in_place = has_contiguous_rows(tensor), alone = state->whole_job->head_count == 1;
    const int64_t distance = in_place && alone ? job->method.prefetch : 0;
    struct listed_rows list = {tensor->type, width, length(keys), state->rows,
                               state->rows + distance};
    locate_rows(job, tensor, (struct range){keys.begin, keys.end + distance}, state->rows);
    if (state->tile->mixed) skip_unseen_rows(state);

    if (!in_place) {
        const int64_t stride = staged_stride(width);
        stage_rows(state->staged, stride, tensor, state->rows, list.count, width, false);
        for (int64_t i = 0; i < list.count; i++)
            state->rows[i] = (const char *)(state->staged + i * stride);
        list.type = LOWTRI_F32;
    } else if (!alone && job->method.prefetch) {
        const char **ahead = state->rows + DECODE_TILE_KEYS;
        locate_share_ahead(state, tensor, ahead);
        list.ahead = ahead;
    }
    return list;
}

static void start_rows(const struct decode *state, struct range rows) {
    const struct job *job = &state->job;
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
    const struct job *job = &state->job;
    const lowtri_attention *args = &job->call->args;
    const struct tile *tile = state->tile;
    const struct range keys = keys_within(tile);
    const int row_count = state->set->count;

    row_scores(&(struct row_product){
        .cache = list_rows(state, &args->k, args->width),
        .row_count = row_count,
        .vectors = state->queries,
        .stride = state->query_stride,
        .scores = state->scores + keys.begin,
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
    const int64_t width = state->job.call->args.value_width;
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

static void attend_tile(struct decode *state) {
    const lowtri_attention *args = &state->job.call->args;
    float rescale[DECODE_ROWS];
    score_tile(state);
    softmax_tile(state, rescale);
    row_values(&(struct row_product){
        .cache = list_rows(state, &args->v, args->value_width),
        .row_count = state->set->count,
        .vectors = state->totals->values,
        .stride = (int64_t)(row_total_bytes(args->value_width) / sizeof(float)),
        .scores = state->scores + keys_within(state->tile).begin,
        .rescale = rescale,
    });
    state->saw_mixed_tile |= state->tile->mixed;
}

/* Leaves the totals of `rows` in each head. The heads take turns at each tile. */
static void decode_rows(struct decode *heads, int64_t head_count, struct range rows) {
    const struct job *job = &heads->job;
    for (int64_t i = 0; i < head_count; i++) start_rows(&heads[i], rows);
    const struct reach reach = heads->set->by_any;
    for (int64_t origin = next_tile(job, reach, 0); origin < job->keys.end;
         origin = next_tile(job, reach, origin + DECODE_TILE_KEYS)) {
        for (struct decode *head = heads; head < heads + head_count; head++) {
            if (classify_tile(&head->job, head->set, origin, LANES, head->tile)) attend_tile(head);
        }
    }
    for (const struct decode *head = heads; head < heads + head_count; head++) {
        for (int row = 0; row < head->set->count; row++) {
            row_total_at(head->totals, row, job->call->args.value_width)->sum =
                vec_sum(vec_load(head->lane_sums + row * LANES));
        }
    }
}

static void deliver_head(struct decode *state) {
    const struct job *job = &state->job;
    const int64_t width = job->call->args.value_width;
    bool suspect[DECODE_ROWS] = {false};
    const int row_count = state->set->count;
    for (int row = 0; row < row_count; row++) {
        const struct row_total *total = row_total_at(state->totals, row, width);
        suspect[row] = state->saw_mixed_tile && finite_lanes(total->values, divide_up(width, LANES),
                                                             LANES) != bits_between(0, LANES);
        if (!suspect[row]) deliver_row(job, state->set, row, total);
    }
    /* A V that only another row sees may not be finite. Alone, a row reads only its own keys. */
    for (int row = 0; row < row_count; row++) {
        if (!suspect[row]) continue;
        decode_rows(state, 1, (struct range){job->rows.begin + row, job->rows.begin + row + 1});
        deliver_row(job, state->set, 0, state->totals);
    }
}

/* Nothing has fetched the job's first rows ahead of time, so ask for them all at once. */
static void prefetch_first_rows(const struct decode *state, const lowtri_tensor *tensor,
                                int64_t width) {
    const struct job *job = state->whole_job;
    const int64_t distance = job->head_count > 1 ? DECODE_TILE_KEYS : job->method.prefetch;
    const int64_t count = min64(distance, DECODE_TILE_KEYS);
    if (!job->method.prefetch || !has_contiguous_rows(tensor) || length(job->keys) <= count) return;
    locate_rows(job, tensor, (struct range){job->keys.begin, job->keys.begin + count}, state->rows);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t head = 0; head < job->head_count; head++)
            prefetch_bytes(state->rows[i] + head * tensor->head_stride,
                           bytes_in(tensor->type, width));
    }
}

__attribute__((nonnull)) static void decode(const struct job *job, void *scratch) {
    const lowtri_attention *args = &job->call->args;
    struct decode heads[MAX_JOB_HEADS];
    lay_out_decode(job, &(struct arena){scratch, 0}, heads);
    prefetch_first_rows(heads, &args->k, args->width);
    prefetch_first_rows(heads, &args->v, args->value_width);
    decode_rows(heads, job->head_count, job->rows);
    for (int64_t i = 0; i < job->head_count; i++) deliver_head(&heads[i]);
}

#endif
