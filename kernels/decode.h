/* Attention for a few rows over a long cache, which is read once, in place. */
#ifndef LOWTRI_KERNELS_DECODE_H
#define LOWTRI_KERNELS_DECODE_H

#include "kernels/finish.h"
#include "kernels/row_products.h"
#include "kernels/score_rules.h"
#include "kernels/staging.h"

/* A product makes several passes over its keys, so it takes them in slices that stay in L1. */
enum { SLICE_BYTES = 9000, MIN_SLICE_KEYS = 16, MAX_SLICE_KEYS = 64 };

/* One KV head of a job. */
struct decode {
    struct job job;
    const struct job *next_job; /* of the head whose turn comes next */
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
    const char **rows; /* in the order of reading: the tile's K, its V, then the next K */
    float *staged;     /* only for a cache whose rows are not contiguous */
};

static void lay_out_decode(const struct job *job, struct arena *arena, struct decode *heads) {
    const lowtri_attention *args = &job->call->args;
    const size_t rows = (size_t)length(job->rows);
    struct decode state = {.query_stride = round_up(args->width, MAX_LANES)};
    state.tile = arena_take(arena, sizeof(struct tile));
    state.scores = arena_take(arena, rows * DECODE_TILE_KEYS * sizeof(float));
    state.terms = arena_take(arena, DECODE_TILE_KEYS * sizeof(float));
    state.rows =
        arena_take(arena, (size_t)(2 * DECODE_TILE_KEYS + job->method.prefetch) * sizeof(char *));
    if (!has_contiguous_rows(&args->k) || !has_contiguous_rows(&args->v)) {
        const size_t stride = (size_t)staged_stride(max64(args->width, args->value_width));
        state.staged = arena_take(arena, MAX_SLICE_KEYS * stride * sizeof(float));
    }
    int64_t head = 0;
    do {
        state.job = job_of_head(job, head);
        state.next_job = &heads[head + 1 < job->head_count ? head + 1 : 0].job;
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
        for (uint64_t unseen = bits_between(0, LANES) & ~seen; unseen; unseen &= unseen - 1) {
            const int64_t index = first - tile->keys.begin + __builtin_ctzll(unseen);
            state->rows[index] = state->rows[length(tile->keys) + index] = zero_row;
        }
    }
}

/* A page elsewhere in memory misses the TLB too, which takes longer than the usual prefetch allows.
 */
static void touch_next_pages(const struct job *job, struct range columns) {
    const lowtri_attention *args = &job->call->args;
    const int64_t size = args->pages.page_size;
    if (size < MIN_SLICE_KEYS) return;
    for (int64_t page = divide_up(columns.begin, size);
         page * size < min64(columns.end, job->keys.end); page++) {
        __builtin_prefetch(row_address(&args->k, job->sequence->page_table[page], job->kv_head, 0));
        __builtin_prefetch(row_address(&args->v, job->sequence->page_table[page], job->kv_head, 0));
    }
}

static void list_rows(const struct decode *state) {
    const struct job *job = &state->job;
    const lowtri_attention *args = &job->call->args;
    const struct range keys = state->tile->keys;
    locate_rows(job, &args->k, keys, state->rows);
    locate_rows(job, &args->v, keys, state->rows + length(keys));
    if (state->tile->mixed) skip_unseen_rows(state);
    if (!job->method.prefetch) return;

    const int64_t next = state->next_job->kv_head > job->kv_head ? keys.begin : keys.end;
    locate_rows(state->next_job, &args->k, (struct range){next, next + job->method.prefetch},
                state->rows + 2 * length(keys));
    touch_next_pages(job, (struct range){keys.end + 1, keys.end + 1 + DECODE_TILE_KEYS});
}

/* PV rounds once a slice, so this follows from the type and width alone. */
INLINE int64_t slice_keys(int64_t row_bytes) {
    int64_t keys = MAX_SLICE_KEYS;
    while (keys > MIN_SLICE_KEYS && keys * row_bytes > SLICE_BYTES) keys /= 2;
    return keys;
}

/* Runs QK over the tile, or PV if there is a `rescale`. */
INLINE void multiply_tile(const struct decode *state, float *vectors, int64_t stride,
                          float *rescale) {
    const lowtri_attention *args = &state->job.call->args;
    const lowtri_tensor *tensor = rescale ? &args->v : &args->k;
    const int64_t width = rescale ? args->value_width : args->width;
    const int64_t key_bytes = bytes_in(args->k.type, args->width),
                  value_bytes = bytes_in(args->v.type, args->value_width);
    const int64_t slice = slice_keys(rescale ? value_bytes : key_bytes);
    const struct range keys = keys_within(state->tile);
    const int64_t count = length(keys), distance = state->job.method.prefetch;
    struct row_product product = {.row_count = state->set->count,
                                  .vectors = vectors,
                                  .stride = stride,
                                  .rescale = rescale,
                                  .in_int8 = state->job.method.uses_int8_dot};

    for (int64_t first = keys.begin, end = 0; first < keys.end; first = end) {
        end = min64((first & -slice) + slice, keys.end);
        const int64_t index = first - keys.begin + (rescale ? count : 0), ahead = index + distance;
        const char **rows = state->rows + index;
        product.cache = (struct listed_rows){tensor->type, width, end - first, rows};
        product.ahead = distance ? state->rows + ahead : NULL;
        product.ahead_bytes = ahead >= count && ahead < 2 * count ? value_bytes : key_bytes;
        product.scores = state->scores + first;
        if (!has_contiguous_rows(tensor)) {
            stage_rows(state->staged, staged_stride(width), tensor, rows, end - first, width,
                       false);
            for (int64_t i = 0; i < end - first; i++)
                rows[i] = (const char *)(state->staged + i * staged_stride(width));
            product.cache.type = LOWTRI_F32;
        }
        if (rescale) {
            row_values(&product);
            for (int row = 0; row < MAX_DECODE_ROWS; row++) rescale[row] = 1;
        } else {
            row_scores(&product);
        }
    }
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
        if (HAS_INT8_DOT && job->method.uses_int8_dot) quantise_query(query, args->width);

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

    list_rows(state);
    multiply_tile(state, state->queries, state->query_stride, NULL);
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
    float rescale[MAX_DECODE_ROWS];
    score_tile(state);
    softmax_tile(state, rescale);
    multiply_tile(state, state->totals->values,
                  (int64_t)(row_total_bytes(args->value_width) / sizeof(float)), rescale);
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
    bool suspect[MAX_DECODE_ROWS] = {false};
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

/* Nothing has fetched the job's first keys ahead of time, so ask for them all at once. */
static void prefetch_first_keys(const struct decode *heads) {
    const struct job *job = &heads->job;
    const lowtri_attention *args = &job->call->args;
    const int64_t count = job->method.prefetch;
    if (length(job->keys) <= count) return;
    locate_rows(job, &args->k, (struct range){job->keys.begin, job->keys.begin + count},
                heads->rows);
    struct lookahead ahead =
        spread_rows(heads->rows, count, bytes_in(args->k.type, args->width), 1);
    prefetch_some(&ahead);
}

__attribute__((nonnull)) static void decode(const struct job *job, void *scratch) {
    struct decode heads[MAX_JOB_HEADS];
    lay_out_decode(job, &(struct arena){scratch, 0}, heads);
    prefetch_first_keys(heads);
    decode_rows(heads, job->head_count, job->rows);
    for (int64_t i = 0; i < job->head_count; i++) deliver_head(&heads[i]);
}

#endif
