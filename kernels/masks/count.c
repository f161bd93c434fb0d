#include "kernels/masks/count.h"

#include "kernels/masks/scattered.h"
#include "kernels/masks/tile_walk.h"
#include "kernels/masks/weightless.h"

static int64_t count_visible(const struct row_set *set, const struct tile *tile) {
    if (!tile->mixed) return set->count * length(tile->keys);
    int64_t count = 0;
    for (int64_t key = 0; key < tile->live.end - tile->origin; key += LANE_KEYS) {
        for (int row = 0; row < set->count; row++)
            count += __builtin_popcount(tile->visible[key / LANE_KEYS][row]);
    }
    return count;
}

static int64_t count_computed(const struct job *job, const struct row_set *set,
                              const struct tile *tile) {
    struct subtile subtiles[2];
    const int subtile_count = split_tile(job, set, tile, subtiles);
    int64_t count = 0;
    for (int i = 0; i < subtile_count; i++)
        count += length(subtiles[i].rows) * live_key_count(tile, subtiles[i].keys);
    return count;
}

static void visit_part(const struct job *job, tile_visitor *visit, void *visitor) {
    const int set_rows = job->method.algorithm->set_rows;
    struct row_set set;
    struct tile tile;
    for (int64_t i = 0; i < divide_up(length(job->rows), set_rows); i++) {
        describe_rows(job, rows_of_set(job, i, set_rows), &set);
        const bool is_listed = is_scattered(job, &set, &tile);
        if (!is_listed) hide_weightless_keys(job, &set, &tile);
        struct tile_walk walk = walk_tiles(job, set.by_any);
        while (next_visible_tile(&walk, &set, &tile)) {
            const struct range keys = intersection(tile.keys, tile.live);
            visit(visitor, &(struct computed_tile){
                               .sequence = job->sequence->index,
                               .kv_head = job->kv_head,
                               .first_row = set.first,
                               .row_count = set.count,
                               .first_key = keys.begin,
                               .key_count = length(keys),
                               .computed_pairs = is_listed ? count_visible(&set, &tile)
                                                           : count_computed(job, &set, &tile),
                               .allowed_pairs = count_visible(&set, &tile),
                           });
        }
    }
}

void visit_tiles(const struct job *job, tile_visitor *visit, void *visitor) {
    for (int64_t i = 0; i < job->part_count; i++) {
        const struct job part = job_of_part(job, i);
        visit_part(&part, visit, visitor);
    }
}
