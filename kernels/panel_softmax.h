/* Masking and online softmax on a panel's scores, one vector of rows at a time. With rows along the
 * lanes there is no horizontal step, and no row can affect another.
 *
 * `scores` points at those rows' lanes for the key at the tile's origin. */
#ifndef LOWTRI_KERNELS_PANEL_SOFTMAX_H
#define LOWTRI_KERNELS_PANEL_SOFTMAX_H

#include <math.h>

#include "kernels/panel_products.h"
#include "kernels/score_rules.h"

/* `x` in the lanes of the rows from `first_row` on that see `key`, and `fill` in the others. */
INLINE vec keep_visible_rows(const struct tile *tile, int first_row, int64_t key, vec x, vec fill) {
    const vec_u32 bits = (vec_u32)vec_load(&tile->visible[(uint64_t)key / LANE_KEYS][first_row]);
    return vec_keep(x, bits, (vec_u32){0} + (1U << (uint64_t)key % LANE_KEYS), fill);
}

/* `terms` has room for LANES rows of one key tile. */
NOINLINE void add_terms_to_lanes(const struct job *job, const struct row_set *set, int first_row,
                                 const struct tile *tile, float *terms, float *scores) {
    const int64_t stride = job->method.key_tile;
    const int count = (int)min64(LANES, set->count - first_row);
    for (int i = 0; i < count; i++)
        load_terms(job, &set->rows[first_row + i], tile, terms + i * stride);

    const struct range keys = round_out(keys_within(tile), LANES);
    for (int64_t key = keys.begin; key < keys.end; key += LANES) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
            square[i] = i < count ? vec_load(terms + i * stride + key) : vec_zero();
        }
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) {
            float *address = scores + (key + i) * PANEL_ROWS;
            vec_store(address, vec_load(address) + square[i]);
        }
    }
}

/* Returns the highest score of each row. Under `mixed`, hidden scores first become -inf. */
INLINE vec mask_and_find_top(bool mixed, const struct tile *tile, int first_row, float *scores,
                             vec top) {
    const struct range keys = keys_within(tile);
    for (int64_t key = keys.begin; key < keys.end; key += PANEL_GRAIN) {
        vec x[PANEL_GRAIN];
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) {
            float *address = scores + (key + i) * PANEL_ROWS;
            x[i] = vec_load(address);
            if (!mixed) continue;
            x[i] = keep_visible_rows(tile, first_row, key + i, x[i], vec_splat(-INFINITY));
            vec_store(address, x[i]);
        }
        top = vec_max(vec_max(vec_max(x[0], x[1]), vec_max(x[2], x[3])), top);
    }
    return top;
}

/* Turns scores into weights in place, and returns their sum. Under `pairs`, the weights of keys
 * 2i and 2i + 1 share the place of key i. */
INLINE vec exponentiate(bool pairs, struct range keys, float *scores, vec top) {
    vec sum = vec_zero();
    for (int64_t key = keys.begin; key < keys.end; key += PANEL_GRAIN) {
        vec x[PANEL_GRAIN];
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) {
            x[i] = vec_exp(vec_load(scores + (key + i) * PANEL_ROWS) - top);
            if (!pairs) vec_store(scores + (key + i) * PANEL_ROWS, x[i]);
        }
        if (pairs) {
            float *paired = scores + key * (PANEL_ROWS / 2);
            vec_store(paired, vec_pair_up(x[0], x[1]));
            vec_store(paired + PANEL_ROWS, vec_pair_up(x[2], x[3]));
        }
        sum += (x[0] + x[1]) + (x[2] + x[3]);
    }
    return sum;
}

/* Updates the rows' running top and sum, and returns the factor for what they held before.
 * `new_tops` is NULL unless QK has found them, and no score has changed since. */
NOINLINE vec softmax_lanes(bool pairs, const struct tile *tile, int first_row, float *scores,
                           const float *new_tops, float *tops, float *sums) {
    const vec old_top = vec_load(tops);
    const vec top = tile->mixed ? mask_and_find_top(true, tile, first_row, scores, old_top)
                    : new_tops  ? vec_load(new_tops)
                                : mask_and_find_top(false, tile, first_row, scores, old_top);
    const vec rescale = vec_exp(old_top - top);
    const vec sum = HAS_BF16_DOT && pairs ? exponentiate(true, keys_within(tile), scores, top)
                                          : exponentiate(false, keys_within(tile), scores, top);
    vec_store(tops, top);
    vec_store(sums, vec_fma(vec_load(sums), rescale, sum));
    return rescale;
}

/* panel_values for a mixed tile whose hidden V may not be finite, where 0 * V would be NaN. Each
 * lane multiplies by zero in place of what it cannot see, in the same order of operations. */
NOINLINE void guarded_panel_values(int vectors, bool pairs, const struct product *product,
                                   const struct tile *tile, int first_row) {
    const int64_t first_key = keys_within(tile).begin;
    for (int64_t column = 0; column < product->item_count; column++) {
        for (int lane = 0; lane < vectors * LANES; lane += LANES) {
            const int row = first_row + lane;
            vec sum = vec_zero();
            for (int64_t step = 0; step < product->depth; step++) {
                const vec weights = vec_load(product->panel + step * PANEL_ROWS + lane);
                const vec word = vec_splat(product->words[step * product->stride + column]);
                const int64_t key = first_key + (pairs ? 2 * step : step);
                const vec kept = keep_visible_rows(tile, row, key, word, vec_zero());
                if (HAS_BF16_DOT && pairs) {
                    const vec next = keep_visible_rows(tile, row, key + 1, word, vec_zero());
                    const vec_u32 pair = ((vec_u32)kept & 0xffff) | ((vec_u32)next & 0xffff0000);
                    sum = vec_dot_pairs(weights, (vec)pair, sum);
                } else {
                    sum = vec_fma(weights, kept, sum);
                }
            }
            float *address = product->results + column * PANEL_ROWS + lane;
            vec_store(address, vec_fma(vec_load(address), vec_load(product->rescale + lane), sum));
        }
    }
}

#endif
