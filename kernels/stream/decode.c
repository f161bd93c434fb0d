/* Attention for a few rows over a long cache, which is read once, in place. */
#include "kernels/stream/decode.h"

#include <math.h>

#include "kernels/base/bits.h"
#include "kernels/base/product.h"
#include "kernels/formats/convert.h"
#include "kernels/masks/tile_walk.h"
#include "kernels/softmax/dropout.h"
#include "kernels/softmax/finish.h"
#include "kernels/softmax/scores.h"
#include "kernels/stream/reading.h"
#include "kernels/stream/softmax.h"

static const struct decode_engine in_registers = {
    .id = ENGINE_F32, .scores = row_scores, .values = row_values};

/* The algorithm's own products are in f32. */
static const struct decode_engine *engine_for(const struct job *job,
                                              const struct decode_engine *own) {
    if (job->method.is_reproducible) return job->method.kernels->ordered_stream;
    return job->method.engine == ENGINE_INT8 ? job->method.kernels->int8_stream : own;
}

static struct decode lay_out(const struct decode_engine *engine, const struct job *job,
                             struct arena *arena) {
    const struct matrix *k = &job->cache->k, *v = &job->cache->v;
    const size_t rows = (size_t)length(job->rows), column = rows * sizeof(float);
    /* The first panel of a slice reads from all its keys. */
    const int64_t prefetch = job->method.prefetch && engine->uses_panel
                                 ? max64(job->method.prefetch, MAX_SLICE_KEYS)
                                 : job->method.prefetch;
    const size_t listed = 2 * DECODE_KEY_TILE + (size_t)max64(MAX_SLICE_KEYS, prefetch);
    struct decode state = {
        .job = job,
        .engine = engine,
        .prefetch = prefetch,
        .head_count = job->head_count,
        .query_stride = round_up(k->width, MAX_LANES),
        .value_stride = round_up(v->width, MAX_LANES),
    };
    state.heads = arena_take(arena, (size_t)job->head_count * sizeof *state.heads);
    state.tile = arena_take(arena, sizeof(struct tile));
    state.spare_query = arena_take(arena, (size_t)state.query_stride * sizeof(float));
    state.spare_bias = arena_take(arena, DECODE_KEY_TILE * sizeof(float));
    if (engine->uses_panel) {
        const size_t steps = (size_t)max64(state.query_stride, MAX_SLICE_KEYS);
        state.panel = arena_take(arena, steps * PANEL_ROWS * sizeof(float));
    }
    if (!reads_in_place(engine, k) || !reads_in_place(engine, v)) {
        const size_t stride = (size_t)padded_stride(max64(k->width, v->width));
        state.spare_slice = arena_take(arena, MAX_SLICE_KEYS * stride * sizeof(float));
    }
    for (int64_t i = 0; i < job->head_count; i++) {
        struct decode_head unplaced, *head = state.heads ? &state.heads[i] : &unplaced;
        head->job = job_of_head(job, i);
        head->set = arena_take(arena, sizeof(struct row_set));
        head->queries = arena_take(arena, (size_t)state.query_stride * column);
        head->scores = arena_take(arena, DECODE_KEY_TILE * column);
        head->tile_values = arena_take(arena, (size_t)state.value_stride * column);
        head->lane_sums = arena_take(arena, LANES * column);
        head->rescale = arena_take(arena, MAX_SET_ROWS * sizeof(float));
        head->states = arena_take(arena, rows * state_bytes(v->width));
        head->cache_rows = arena_take(arena, listed * sizeof(char *));
    }
    return state;
}

static void start_rows(const struct decode *state, const struct decode_head *head,
                       struct range rows) {
    const struct job *job = &head->job;
    const struct matrix *q = &job->query->q;
    const int64_t value_width = job->cache->v.width;
    const float scale = score_scale(job);
    const bool interleaves = !state->engine->uses_panel;
    describe_rows(job, rows, head->set);
    memset(head->tile_values, 0, (size_t)(head->set->count * state->value_stride) * sizeof(float));
    for (int row = 0; row < head->set->count; row++) {
        float *query = interleaves ? state->spare_query : head->queries + row * state->query_stride;
        widen_row(query, &q->tensor, query_address(job, &head->set->rows[row]), q->width);
        for (int64_t column = 0; column < q->width; column += LANES)
            vec_store(query + column, vec_load(query + column) * scale);
        if (state->engine->pack_query) state->engine->pack_query(query, query, q->width);
        if (interleaves) interleave_query(head->queries, row, head->set->count, query, q->width);

        clear_state(state_at(head->states, row, value_width), value_width);
        vec_store(head->lane_sums + row * LANES, vec_zero());
    }
}

/* Steps to the next tile that some row sees, and leaves every head's scores for it. */
static bool score_next_tile(const struct decode *state, struct tile_walk *walk) {
    if (!next_visible_tile(walk, state->heads->set, state->tile)) return false;
    stream_keys(state);
    for (int64_t i = 0; i < state->head_count; i++) apply_score_rules(state, &state->heads[i]);
    return true;
}

/* Leaves the states of `rows` in each head, but for their sums, which stay spread over lanes. */
static void decode_rows(struct decode *state, struct range rows) {
    const struct decode_head *heads = state->heads;
    for (int64_t i = 0; i < state->head_count; i++) start_rows(state, &heads[i], rows);
    struct tile_walk walk = walk_tiles(state->job, heads->set->by_any);
    while (score_next_tile(state, &walk)) {
        for (int64_t i = 0; i < state->head_count; i++) softmax_rows(state, &heads[i]);
        stream_values(state);
        for (int64_t i = 0; i < state->head_count; i++) add_tile_values(state, &heads[i]);
        state->saw_mixed_tile |= state->tile->mixed;
    }
}

INLINE const struct softmax_state *final_state(const struct decode_head *head, int row) {
    struct softmax_state *softmax = state_at(head->states, row, head->job.cache->v.width);
    softmax->sum = vec_reduce_sum(vec_load(head->lane_sums + row * LANES));
    return softmax;
}

/* Of the `owed` rows, which have a bit each. Returns those that were past the engine's limits. */
static uint64_t deliver_head(const struct decode *state, struct decode_head *head, uint64_t owed) {
    const struct job *job = &head->job;
    const int64_t vectors = divide_up(job->cache->v.width, LANES);
    uint64_t rows_to_redo = 0, rows_for_f32 = 0;
    for (; owed; owed &= owed - 1) {
        const int row = __builtin_ctzll(owed);
        const struct softmax_state *softmax = final_state(head, row);
        if (state->engine->has_limits && isnan(softmax->sum))
            rows_for_f32 |= UINT64_C(1) << row;
        else if (state->saw_mixed_tile &&
                 finite_lanes(softmax->values, vectors, LANES) != bits_between(0, LANES))
            rows_to_redo |= UINT64_C(1) << row;
        else
            deliver_row(job, head->set, row, softmax);
    }
    /* A V that only another row sees may not be finite. Alone, a row reads only its own keys. */
    for (; rows_to_redo; rows_to_redo &= rows_to_redo - 1) {
        const int64_t row = job->rows.begin + __builtin_ctzll(rows_to_redo);
        struct decode alone = *state;
        alone.job = job;
        alone.heads = head;
        alone.head_count = 1;
        decode_rows(&alone, (struct range){row, row + 1});
        deliver_row(job, head->set, 0, final_state(head, 0));
    }
    return rows_for_f32;
}

/* Returns whether any head is still owed rows. */
__attribute__((nonnull)) static bool decode_heads(const struct decode_engine *engine,
                                                  const struct job *job, void *scratch,
                                                  uint64_t owed[MAX_JOB_HEADS]) {
    struct decode state = lay_out(engine, job, &(struct arena){scratch, 0});
    prefetch_first_keys(&state);
    decode_rows(&state, job->rows);
    uint64_t any = 0;
    for (int64_t i = 0; i < state.head_count; i++) {
        owed[i] = deliver_head(&state, &state.heads[i], owed[i]);
        any |= owed[i];
    }
    return any;
}

void decode_with(const struct decode_engine *engine, const struct job *job, void *scratch) {
    uint64_t owed[MAX_JOB_HEADS];
    for (int i = 0; i < MAX_JOB_HEADS; i++) owed[i] = bits_between(0, length(job->rows));
    if (decode_heads(engine_for(job, engine), job, scratch, owed))
        decode_heads(engine, job, scratch, owed);
}

/* The first walk finds the row's maximum and sum, and the second writes its weights. */
__attribute__((nonnull)) void weigh_row(const struct job *job, void *scratch, float *weights) {
    const struct decode state = lay_out(&in_registers, job, &(struct arena){scratch, 0});
    const struct decode_head *head = state.heads;
    const struct tile *tile = state.tile;
    start_rows(&state, head, job->rows);
    struct tile_walk walk = walk_tiles(job, head->set->by_any), second_walk = walk;
    while (score_next_tile(&state, &walk)) softmax_rows(&state, head);

    const struct softmax_state *softmax = final_state(head, 0);
    const float sink = sink_of(job, head->set->rows->head);
    const struct row_dice dice = dice_of_row(job, head->set->rows);
    while (score_next_tile(&state, &second_walk)) {
        for (int64_t key = tile->keys.begin; key < tile->keys.end; key++) {
            if (!is_visible(tile, 0, key) || !is_kept(dice, (vec_u32){0} + (uint32_t)key)[0])
                continue;
            weights[key] = final_weight(softmax, sink, head->scores[key - tile->origin]) *
                           job->score->dropout.scale;
        }
    }
}

size_t decode_scratch_bytes(const struct decode_engine *engine, const struct job *job) {
    const struct decode_engine *first = engine_for(job, engine);
    struct arena measure = {0}, in_f32 = {0};
    lay_out(first, job, &measure);
    if (first->has_limits) lay_out(engine, job, &in_f32);
    return measure.used > in_f32.used ? measure.used : in_f32.used;
}

static void attend(const struct job *job, void *scratch) {
    decode_with(&in_registers, job, scratch);
}

static size_t scratch_bytes(const struct job *job) {
    return decode_scratch_bytes(&in_registers, job);
}

enum offer stream_offers(const struct kernel_set *kernels, enum engine_id engine,
                         const struct problem *problem) {
    return engine == ENGINE_INT8 && kernels->int8_stream &&
                   has_trait(problem->key_type, FORMAT_INT8)
               ? OFFERED
               : NOT_OFFERED;
}

/* Each register tile widens K and V anew. */
static bool suits(const struct kernel_set *kernels, const struct problem *problem) {
    const bool widens_slowly =
        has_trait(problem->key_type, FORMAT_SLOW_TO_WIDEN) && !streams_in_int8(kernels, problem);
    return folded_rows(problem) <= (widens_slowly ? SLOW_DECODE_ROWS : DECODE_ROWS) &&
           !is_for_prefill(kernels, problem);
}

const struct algorithm decode_algorithm PER_SIMD(decode_algorithm) = {
    .id = ALGORITHM_DECODE,
    .suits = suits,
    .scratch_bytes = scratch_bytes,
    .attend = attend,
    STREAMING_ALGORITHM,
};
