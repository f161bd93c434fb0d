#include "kernels/prefill/rescore.h"

#include "kernels/prefill/judge.h"

/* ---- Layout ---- */

static struct fine_operand lay_out_operand(const struct job *job, int64_t count, int64_t width,
                                           int64_t (*room_for)(int64_t lanes),
                                           struct arena *arena) {
    struct fine_operand operand = {0};
    if (!rescores(job)) return operand;
    operand.squares = arena_take(arena, (size_t)count * sizeof(float));
    for (enum engine_id engine = job->method.engine; engine != ENGINE_F32;) {
        engine = finer_than(job, engine);
        const int64_t floats = count * room_for(qk_of(job, engine)->row_lanes(width));
        operand.packed[engine] = arena_take(arena, (size_t)floats * sizeof(float));
    }
    return operand;
}

static int64_t panel_steps(int64_t lanes) {
    return round_up(lanes, LANES);
}

static int64_t key_stride(int64_t lanes) {
    return padded_stride(lanes);
}

struct fine_operand lay_out_fine_rows(const struct job *job, int64_t width, struct arena *arena) {
    return lay_out_operand(job, PANEL_ROWS, width, panel_steps, arena);
}

struct fine_operand lay_out_fine_keys(const struct job *job, int64_t width, struct arena *arena) {
    return lay_out_operand(job, job->method.key_tile, width, key_stride, arena);
}

struct rescoring_room lay_out_rescoring_room(const struct job *job, struct arena *arena) {
    struct rescoring_room room = {0};
    if (!rescores(job)) return room;
    const size_t keys = (size_t)job->method.key_tile;
    room.rows = arena_take(arena, 2 * spare_rows_bytes(job));
    room.scores = arena_take(arena, keys * PANEL_ROWS * sizeof(float));
    room.cache_rows = arena_take(arena, keys * sizeof(char *));
    return room;
}

/* ---- Packing for a finer engine ---- */

static const float *packed_keys(const struct rescoring *task, enum engine_id engine,
                                int64_t stride) {
    struct fine_operand *keys = task->fine_keys;
    if (keys->is_packed[engine]) return keys->packed[engine];
    keys->is_packed[engine] = true;
    const struct range columns = whole_grains(task->tile, task->tile->live, PANEL_GRAIN);
    locate_rows(task->job, &task->keys->tensor, columns, task->room->cache_rows);
    qk_of(task->job, engine)
        ->pack_keys(&(struct packing){
            keys->packed[engine] + (columns.begin - task->tile->origin) * stride, stride,
            task->keys, task->room->cache_rows, length(columns), task->room->rows});
    return keys->packed[engine];
}

/* ---- The products ---- */

/* The same product by a finer engine, from `first_row` of the set on. */
static struct panel_product finer_product(const struct rescoring *task, enum engine_id engine,
                                          int64_t first_row, struct panel_product product) {
    product.panel = fine_lanes(task, engine) + first_row;
    product.stride = key_stride(qk_of(task->job, engine)->row_lanes(task->keys->width));
    product.packed =
        packed_keys(task, engine, product.stride) + keys_within(task->tile).begin * product.stride;
    product.scale = task->rows.scale;
    return product;
}

/* Replaces the results of the rows in `share`. `product` starts at `first_row`. */
static void rescore(const struct rescoring *task, enum engine_id engine, uint64_t share,
                    int64_t first_row, const struct panel_product *product) {
    const struct range rows =
        round_out((struct range){__builtin_ctzll(share), 64 - __builtin_clzll(share)}, LANES);
    struct panel_product finer = finer_product(task, engine, rows.begin, *product);
    finer.results = task->room->scores;
    qk_of(task->job, engine)->multiply((int)(length(rows) / LANES), &finer);

    const vec_u32 probe = ((vec_u32){0} + 1) << vec_lane_numbers();
    for (int64_t row = rows.begin; row < rows.end; row += LANES) {
        const vec_u32 bits = (vec_u32){0} + (uint32_t)(share >> row);
        float *results = product->results + (row - first_row);
        const float *better = finer.results + (row - rows.begin);
        for (int64_t at = 0; at < product->count * PANEL_ROWS; at += PANEL_ROWS)
            vec_store(results + at,
                      vec_keep(vec_load(better + at), bits, probe, vec_load(results + at)));
    }
}

bool multiply_and_rescore(const struct rescoring *task, struct range rows,
                          const struct panel_product *product) {
    const struct job *job = task->job;
    uint64_t shares[ENGINE_COUNT];
    share_rows(task, rows, product, shares);

    int products = 0;
    for (int engine = job->method.engine; engine >= ENGINE_F32; engine--) {
        if (!shares[engine]) continue;
        const bool is_own = engine == (int)job->method.engine;
        if (!is_own)
            TRACE(job->trace, rescored_pairs[engine],
                  __builtin_popcountll(shares[engine]) *
                      live_key_count(task->tile, task->tile->keys));
        if (products++) {
            rescore(task, engine, shares[engine], rows.begin, product);
            continue;
        }
        const struct panel_product whole =
            is_own ? *product : finer_product(task, engine, rows.begin, *product);
        qk_of(job, engine)->multiply((int)divide_up(length(rows), LANES), &whole);
    }
    return products == 1;
}
