#include "kernels/prefill/guard.h"

static bool see_the_same(const struct tile *tile, int64_t row, int64_t other) {
    const struct range keys = keys_within(tile);
    for (int64_t i = keys.begin / LANE_KEYS; i * LANE_KEYS < keys.end; i++) {
        if (tile->visible[i][row] != tile->visible[i][other]) return false;
    }
    return true;
}

static void pack_seen_values(const struct guard *guard, int64_t row, int64_t stride) {
    const struct job *job = guard->job;
    const struct range keys = guard->tile->keys;
    locate_rows(job, &job->cache->v.tensor, keys, guard->cache_rows);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        if (!is_visible(guard->tile, (int)row, key)) guard->cache_rows[key - keys.begin] = zero_row;
    }
    engine_of(job)->pv->pack_values(&(struct packing){guard->packed, stride, &job->cache->v,
                                                      guard->cache_rows, length(keys),
                                                      staging_in(job, guard->spare_rows)});
}

static void save_lanes(float *saved, const float *lanes, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        vec_store(saved + i * LANES, vec_load(lanes + i * PANEL_ROWS));
}

static void restore_lanes(float *lanes, const float *saved, int64_t count, struct range but_for) {
    const vec_i32 lane = (vec_i32)vec_lane_numbers();
    const vec_i32 stays = (lane >= (int32_t)but_for.begin) & (lane < (int32_t)but_for.end);
    for (int64_t i = 0; i < count; i++, lanes += PANEL_ROWS)
        vec_store(lanes, (vec)vec_select(stays, (vec_u32)vec_load(lanes),
                                         (vec_u32)vec_load(saved + i * LANES)));
}

void multiply_guarded(const struct guard *guard, const struct panel_product *product,
                      struct range rows) {
    for (int64_t row = rows.begin, end = 0; row < rows.end; row = end) {
        const int64_t first = round_down(row, LANES);
        for (end = row + 1;
             end < min64(first + LANES, rows.end) && see_the_same(guard->tile, row, end);)
            end++;
        pack_seen_values(guard, row, product->stride);

        struct panel_product one = *product;
        one.packed = guard->packed;
        one.panel += first - rows.begin;
        one.results += first - rows.begin;
        one.rescale += first - rows.begin;
        save_lanes(guard->spare_weights, one.panel, one.depth);
        save_lanes(guard->spare_rows, one.results, one.count);
        engine_of(guard->job)->pv->multiply(1, &one);
        restore_lanes(one.panel, guard->spare_weights, one.depth, (struct range){0});
        restore_lanes(one.results, guard->spare_rows, one.count,
                      (struct range){row - first, end - first});
    }
}
