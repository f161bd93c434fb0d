/* A row's weights and a job's tiles, from the same code that attention runs. */
#ifndef LOWTRI_KERNELS_INSPECTION_H
#define LOWTRI_KERNELS_INSPECTION_H

#include "kernels/contract/kernel_set.h"
#include "kernels/decode.h"
#include "kernels/prefill.h"

/* The first pass finds the row's top and sum, and the second writes its weights. */
__attribute__((nonnull)) static void weigh_row(const struct job *job, void *scratch,
                                               float *weights) {
    const struct decode state = lay_out_decode(job, &(struct arena){scratch, 0});
    const struct decode_head *head = state.heads;
    const struct tile *tile = state.tile;
    start_rows(&state, head, job->rows);
    for (int64_t column = 0; seek_tile(&state, column); column = tile->origin + DECODE_TILE_KEYS) {
        score_tile(&state);
        softmax_rows(&state, head);
    }

    const float *sinks = job->call->args.sinks;
    const struct row_total *total = final_total(head, 0);
    const float factor =
        normalise(total->top, total->sum, sinks ? sinks[head->set->rows->head] : -INFINITY).factor;
    for (int64_t column = 0; seek_tile(&state, column); column = tile->origin + DECODE_TILE_KEYS) {
        score_tile(&state);
        for (int64_t key = tile->keys.begin; key < tile->keys.end; key++) {
            if (is_visible(tile, 0, key))
                weights[key] =
                    Sleef_expf1_u10purec(head->scores[key - tile->origin] - total->top) * factor;
        }
    }
}

static int64_t count_visible(const struct tile *tile, struct range rows) {
    if (!tile->mixed) return length(rows) * length(tile->keys);
    int64_t count = 0;
    for (int64_t key = 0; key < tile->live.end - tile->origin; key += LANE_KEYS) {
        for (int64_t row = rows.begin; row < rows.end; row++)
            count += __builtin_popcount(tile->visible[key / LANE_KEYS][row]);
    }
    return count;
}

static int64_t count_computed(const struct job *job, const struct row_set *set,
                              const struct tile *tile) {
    struct pass passes[2] = {{{0, set->count}, tile->keys, tile->mixed}};
    const int pass_count = job->method.decodes ? 1 : split_panel(job, set, tile, passes);
    int64_t count = 0;
    for (int i = 0; i < pass_count; i++)
        count +=
            length(passes[i].rows) * max64(0, length(intersection(passes[i].keys, tile->live)));
    return count;
}

static void visit_tiles(const struct job *job, tile_visitor *visit, void *visitor) {
    const bool decodes = job->method.decodes;
    const int64_t set_count = decodes ? 1 : divide_up(length(job->rows), PANEL_ROWS);
    struct row_set set;
    struct tile tile;
    for (int64_t i = 0; i < set_count; i++) {
        describe_rows(job, decodes ? job->rows : panel_rows(job, i), &set);
        for (int64_t origin = next_tile(job, set.by_any, 0); origin < job->keys.end;
             origin = next_tile(job, set.by_any, origin + job->method.key_tile)) {
            if (!classify_tile(job, &set, origin, decodes ? LANES : PANEL_GRAIN, &tile)) continue;
            const struct range keys = intersection(tile.keys, tile.live);
            visit(visitor, &(struct computed_tile){
                               .sequence = job->sequence->index,
                               .kv_head = job->kv_head,
                               .first_row = set.first,
                               .row_count = set.count,
                               .first_key = keys.begin,
                               .key_count = length(keys),
                               .computed_pairs = count_computed(job, &set, &tile),
                               .allowed_pairs = count_visible(&tile, (struct range){0, set.count}),
                           });
        }
    }
}

#endif
