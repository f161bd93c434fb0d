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
#include "kernels/stream/engines/panel.h"
#include "kernels/stream/lookahead.h"
#include "kernels/stream/reading.h"
#include "kernels/stream/softmax.h"

const struct decode_engine decode_stream = {
    .name = "decode", .id = ENGINE_F32, .scores = row_scores, .values = row_values};

/* For more rows than it pays to widen K and V for in registers, and too few to fill prefill's
 * lanes. */
const struct decode_engine few_rows_stream = {.name = "few_rows",
                                              .id = ENGINE_F32,
                                              .uses_panel = true,
                                              .scores = panel_scores,
                                              .values = panel_values};

static const struct decode_engine *f32_engine(const struct job *job) {
    if (job->method.is_reproducible) return &ordered_stream;
    return job->method.algorithm->id == ALGORITHM_DECODE ? &decode_stream : &few_rows_stream;
}

static const struct decode_engine *first_engine(const struct job *job) {
    return job->method.engine == ENGINE_INT8 ? job->method.kernels->stream_engines[STREAM_INT8]
                                             : f32_engine(job);
}

static void lay_out(struct decode *state, const struct decode_engine *engine, const struct job *job,
                    struct arena *arena) {
    const struct matrix *k = &job->cache->k, *v = &job->cache->v;
    const size_t rows = (size_t)length(job->rows), column = rows * sizeof(float);
    *state = (struct decode){
        .job = job,
        .engine = engine,
        .head_count = job->head_count,
        .span_room = most_spans(job),
        .query_stride = round_up(k->width, STEP_COLUMNS),
        .value_stride = round_up(v->width, MAX_LANES),
    };
    state->heads = arena_take(arena, (size_t)job->head_count * sizeof *state->heads);
    state->spans = arena_take(arena, (size_t)(state->span_room + 1) * sizeof *state->spans);
    state->tile = arena_take(arena, sizeof(struct tile));
    state->spare_query = arena_take(arena, (size_t)state->query_stride * sizeof(float));
    state->spare_bias = arena_take(arena, DECODE_KEY_TILE * sizeof(float));
    if (engine->uses_panel) {
        const size_t steps = (size_t)max64(state->query_stride, MAX_SLICE_KEYS);
        state->panel = arena_take(arena, steps * PANEL_ROWS * sizeof(float));
    }
    if (!reads_in_place(engine, k) || !reads_in_place(engine, v)) {
        const size_t stride = (size_t)padded_stride(max64(k->width, v->width));
        state->spare_slice = arena_take(arena, MAX_SLICE_KEYS * stride * sizeof(float));
    }
    for (int64_t i = 0; i < job->head_count; i++) {
        struct decode_head unplaced, *head = state->heads ? &state->heads[i] : &unplaced;
        head->job = job_of_head(job, i);
        head->set = arena_take(arena, offsetof(struct row_set, rows) + rows * sizeof(struct row));
        head->queries = arena_take(arena, (size_t)state->query_stride * column);
        head->scores = arena_take(arena, DECODE_KEY_TILE * column);
        head->tile_values = arena_take(arena, (size_t)state->value_stride * column);
        head->lane_sums = arena_take(arena, LANES * column);
        head->rescale = arena_take(arena, MAX_SET_ROWS * sizeof(float));
        head->states = arena_take(arena, rows * state_bytes(v->width));
        head->cache_rows = arena_take(arena, LISTED_ROWS * sizeof(char *));
    }
}

/* Q's own row if that is whole vectors of floats, and else a copy. */
INLINE const float *query_floats(const struct decode *state, const struct job *job,
                                 const struct row *row) {
    const struct matrix *q = &job->query->q;
    const char *address = query_address(job, row);
    if (q->tensor.type == LOWTRI_F32 && q->tensor.element_stride == sizeof(float) &&
        q->width % LANES == 0)
        return (const float *)address;
    widen_row(state->spare_query, &q->tensor, address, q->width);
    return state->spare_query;
}

static void place_queries(const struct decode *state, const struct decode_head *head,
                          struct range rows) {
    const struct job *job = &head->job;
    const int64_t width = job->query->q.width;
    const float scale = score_scale(job);
    describe_rows(job, rows, head->set);
    for (int row = 0; row < head->set->count; row++) {
        const float *query = query_floats(state, job, &head->set->rows[row]);
        if (!state->engine->uses_panel) {
            interleave_query(head->queries, row, head->set->count, query, scale, width);
            continue;
        }
        float *placed = head->queries + row * state->query_stride;
        for (int64_t column = 0; column < width; column += LANES)
            vec_store(placed + column, vec_load(query + column) * scale);
        if (state->engine->pack_query) state->engine->pack_query(placed, placed, width);
    }
}

static void start_job(struct decode *state, const struct decode_engine *engine,
                      const struct job *job, void *scratch) {
    lay_out(state, engine, job, &(struct arena){scratch, 0});
    choose_reading(state);
    TRACE(job->trace, stream_starts, 1);
    for (int64_t i = 0; i < state->head_count; i++)
        place_queries(state, &state->heads[i], job->rows);
}

static void clear_rows(const struct decode *state, const struct decode_head *head) {
    const int64_t width = state->job->cache->v.width, rows = head->set->count;
    memset(head->tile_values, 0, (size_t)(rows * state->value_stride) * sizeof(float));
    memset(head->states, 0, (size_t)rows * state_bytes(width));
    for (int row = 0; row < rows; row++) {
        state_at(head->states, row, width)->max = NO_SCORE;
        vec_store(head->lane_sums + row * LANES, vec_zero());
    }
}

/* Steps to the next tile that some row sees, and leaves every head's scores for it. */
static bool score_next_tile(struct decode *state, struct tile_walk *walk) {
    if (!next_visible_tile(walk, state->heads->set, state->tile)) return false;
    stream_keys(state);
    for (int64_t i = 0; i < state->head_count; i++) apply_score_rules(state, &state->heads[i]);
    return true;
}

/* Leaves each head's states over the keys of `part`, but for their sums, which stay spread over
 * lanes. Returns whether any tile was mixed. */
static bool decode_rows(struct decode *state, const struct job *part) {
    const struct decode_head *heads = state->heads;
    bool saw_mixed_tile = false;
    for (int64_t i = 0; i < state->head_count; i++) clear_rows(state, &heads[i]);
    struct tile_walk walk = walk_tiles(part, heads->set->by_any);
    while (score_next_tile(state, &walk)) {
        for (int64_t i = 0; i < state->head_count; i++) softmax_rows(state, &heads[i]);
        stream_values(state);
        for (int64_t i = 0; i < state->head_count; i++) add_tile_values(state, &heads[i]);
        saw_mixed_tile |= state->tile->mixed;
    }
    return saw_mixed_tile;
}

INLINE const struct softmax_state *final_state(const struct decode_head *head, int row) {
    struct softmax_state *softmax = state_at(head->states, row, head->job.cache->v.width);
    softmax->sum = vec_reduce_sum(vec_load(head->lane_sums + row * LANES));
    return softmax;
}

/* A V that only another row sees may not be finite. Alone, a row reads only its own keys. */
static void redo_alone(const struct decode *state, struct decode_head *head, const struct job *part,
                       uint64_t rows) {
    struct decode alone = *state;
    alone.heads = head;
    alone.head_count = 1;
    for (; rows; rows &= rows - 1) {
        const int64_t row = part->rows.begin + __builtin_ctzll(rows);
        place_queries(state, head, (struct range){row, row + 1});
        decode_rows(&alone, part);
        deliver_row(part, head->set, 0, final_state(head, 0));
    }
    place_queries(state, head, part->rows);
}

/* Delivers each head's `owed` rows, which have a bit each. Those that were past the engine's limits
 * stay owed, and then it returns false. */
static bool decode_part(struct decode *state, const struct job *part,
                        uint64_t owed[MAX_JOB_HEADS]) {
    const bool saw_mixed_tile = decode_rows(state, part);
    const int64_t vectors = divide_up(part->cache->v.width, LANES);
    bool is_done = true;
    for (int64_t i = 0; i < state->head_count; i++) {
        struct decode_head *head = &state->heads[i];
        const struct job share = job_of_head(part, i);
        uint64_t rows_to_redo = 0, rows_for_f32 = 0;
        for (uint64_t rows = owed[i]; rows; rows &= rows - 1) {
            const int row = __builtin_ctzll(rows);
            const struct softmax_state *softmax = final_state(head, row);
            if (state->engine->has_limits && isnan(softmax->sum))
                rows_for_f32 |= UINT64_C(1) << row;
            else if (saw_mixed_tile &&
                     finite_lanes(softmax->values, vectors, LANES) != bits_between(0, LANES))
                rows_to_redo |= UINT64_C(1) << row;
            else
                deliver_row(&share, head->set, row, softmax);
        }
        if (rows_to_redo) redo_alone(state, head, &share, rows_to_redo);
        owed[i] = rows_for_f32;
        is_done &= !rows_for_f32;
    }
    return is_done;
}

/* The parts of a job share its Q and its prefetching, and nothing that could change a bit. */
__attribute__((nonnull)) static void attend(const struct job *job, void *scratch) {
    struct decode state;
    bool is_started = false;
    for (int64_t i = 0; i < job->part_count; i++) {
        const struct job part = job_of_part(job, i);
        uint64_t owed[MAX_JOB_HEADS];
        for (int head = 0; head < MAX_JOB_HEADS; head++)
            owed[head] = bits_between(0, length(job->rows));
        if (!is_started) start_job(&state, first_engine(job), job, scratch);
        is_started = decode_part(&state, &part, owed);
        if (is_started) continue;
        start_job(&state, f32_engine(job), job, scratch);
        decode_part(&state, &part, owed);
    }
}

/* The first walk finds the row's maximum and sum, and the second writes its weights. */
__attribute__((nonnull)) void weigh_row(const struct job *job, void *scratch, float *weights) {
    struct decode state;
    start_job(&state, &decode_stream, job, scratch);
    const struct decode_head *head = state.heads;
    const struct tile *tile = state.tile;
    clear_rows(&state, head);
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

static size_t scratch_bytes(const struct job *job) {
    struct decode state;
    struct arena first = {0}, in_f32 = {0};
    lay_out(&state, first_engine(job), job, &first);
    if (state.engine->has_limits) lay_out(&state, f32_engine(job), job, &in_f32);
    return first.used > in_f32.used ? first.used : in_f32.used;
}

/* The two differ only in their products. Each part has to be merged, so parts are long. */
#define STREAMING_ALGORITHM(name)                                                   \
    {                                                                               \
        .id = (name), .query_tile = MAX_SET_ROWS, .key_tile = DECODE_KEY_TILE,      \
        .row_step = MAX_SET_ROWS, .set_rows = MAX_SET_ROWS, .key_grain = LANES,     \
        .most_heads = MAX_JOB_HEADS, .least_part_keys = 512, .streams_cache = true, \
        .scratch_bytes = scratch_bytes, .attend = attend                            \
    }

const struct algorithm
    decode_algorithm PER_SIMD(decode_algorithm) = STREAMING_ALGORITHM(ALGORITHM_DECODE);
const struct algorithm
    few_rows_algorithm PER_SIMD(few_rows_algorithm) = STREAMING_ALGORITHM(ALGORITHM_FEW_ROWS);
