#include "kernels/stream/softmax.h"

#include <math.h>

#include "kernels/softmax/dropout.h"
#include "kernels/softmax/scores.h"
#include "kernels/softmax/transcendental.h"

void apply_score_rules(const struct decode *state, const struct decode_head *head) {
    const struct job *job = &head->job;
    const struct tile *tile = state->tile;
    const struct range keys = keys_within(tile);
    const float softcap = job->score->softcap;
    if (softcap != 0)
        apply_softcap(head->scores + keys.begin, head->set->count, DECODE_KEY_TILE,
                      length(keys) / LANES, softcap);

    const bool adds_bias = has_bias(job, tile);
    if (!adds_bias && !tile->mixed) return;
    const vec_u32 probe = ((vec_u32){0} + 1) << vec_lane_numbers();
    for (int row = 0; row < head->set->count; row++) {
        if (adds_bias) load_bias(job, &head->set->rows[row], tile, state->spare_bias);
        for (int64_t key = keys.begin; key < keys.end; key += LANES) {
            float *address = head->scores + row * DECODE_KEY_TILE + key;
            vec score = vec_load(address);
            if (adds_bias) score += vec_load(state->spare_bias + key);
            if (tile->mixed) {
                const uint32_t bits = tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS;
                score = vec_keep(score, (vec_u32){0} + bits, probe, vec_splat(-INFINITY));
            }
            vec_store(address, score);
        }
    }
}

INLINE float find_max(const float *scores, struct range keys, float max) {
    vec even = vec_splat(max), odd = even;
    int64_t key = keys.begin;
    for (; key + 2 * LANES <= keys.end; key += 2 * LANES) {
        even = vec_max(vec_load(scores + key), even);
        odd = vec_max(vec_load(scores + key + LANES), odd);
    }
    if (key < keys.end) even = vec_max(vec_load(scores + key), even);
    return vec_reduce_max(vec_max(even, odd));
}

/* Turns `count` vectors of scores into weights, and adds them to `sum`. */
INLINE vec weigh_vectors(float *scores, int count, float max, vec sum) {
    vec weights[EXP_BATCH];
    UNROLLED for (int i = 0; i < count; i++) weights[i] = vec_load(scores + i * LANES) - max;
    vec_exp_each(weights, count);
    UNROLLED for (int i = 0; i < count; i++) {
        vec_store(scores + i * LANES, weights[i]);
        sum += weights[i];
    }
    return sum;
}

/* In fours, and then one four after another. The sum is in the first lane. */
static vec sum_in_prefills_order(const float *weights, struct range keys) {
    float sum = 0;
    for (int64_t key = keys.begin; key < keys.end; key += 4)
        sum += (weights[key] + weights[key + 1]) + (weights[key + 2] + weights[key + 3]);
    return (vec){sum};
}

static void drop_weights(const struct job *job, const struct row *row, const struct tile *tile,
                         float *weights) {
    const struct row_dice dice = dice_of_row(job, row);
    for (int64_t column = tile->keys.begin; column < tile->keys.end; column += LANES) {
        float *address = weights + (column - tile->origin);
        const int32_t *list = job->sequence->key_list;
        const vec_i32 kept = is_kept(dice, list ? (vec_u32)vec_load(list + column)
                                                : vec_lane_numbers() + (uint32_t)column);
        vec_store(address, if_kept(kept, vec_load(address)));
    }
}

/* Each step is done for all rows before the next, so that their long chains overlap. */
void softmax_rows(const struct decode *state, const struct decode_head *head) {
    const struct range keys = keys_within(state->tile);
    const int64_t width = state->job->cache->v.width;
    const int rows = head->set->count;
    float maxima[MAX_SET_ROWS], falls[MAX_SET_ROWS] = {0};
    for (int row = 0; row < rows; row++) {
        struct softmax_state *softmax = state_at(head->states, row, width);
        maxima[row] = find_max(head->scores + row * DECODE_KEY_TILE, keys, softmax->max);
        falls[row] = softmax->max - maxima[row];
        softmax->max = maxima[row];
    }
    for (int row = 0; row < rows; row += LANES)
        vec_store(head->rescale + row, vec_exp(vec_load(falls + row)));

    for (int row = 0; row < rows; row++) {
        float *scores = head->scores + row * DECODE_KEY_TILE, *sums = head->lane_sums + row * LANES;
        vec sum = vec_zero();
        int64_t key = keys.begin;
        for (; key + EXP_BATCH * LANES <= keys.end; key += EXP_BATCH * LANES)
            sum = weigh_vectors(scores + key, EXP_BATCH, maxima[row], sum);
        for (; key < keys.end; key += LANES) sum = weigh_vectors(scores + key, 1, maxima[row], sum);
        if (state->job->method.is_reproducible) sum = sum_in_prefills_order(scores, keys);
        vec_store(sums, vec_fma(vec_load(sums), vec_splat(head->rescale[row]), sum));
        if (has_dropout(state->job))
            drop_weights(&head->job, &head->set->rows[row], state->tile, scores);
    }
}

void add_tile_values(const struct decode *state, const struct decode_head *head) {
    const int64_t width = state->job->cache->v.width;
    for (int row = 0; row < head->set->count; row++) {
        float *values = state_at(head->states, row, width)->values;
        float *addends = head->tile_values + row * state->value_stride;
        const vec rescale = vec_splat(head->rescale[row]);
        for (int64_t column = 0; column < width; column += LANES) {
            vec_store(values + column,
                      vec_fma(vec_load(values + column), rescale, vec_load(addends + column)));
            vec_store(addends + column, vec_zero());
        }
    }
}
