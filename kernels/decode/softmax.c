#include "kernels/decode/softmax.h"

#include <math.h>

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

void softmax_rows(const struct decode *state, const struct decode_head *head) {
    const struct range keys = keys_within(state->tile);
    const int64_t width = state->job->cache->v.width;
    for (int row = 0; row < head->set->count; row++) {
        struct softmax_state *softmax = state_at(head->states, row, width);
        float *scores = head->scores + row * DECODE_KEY_TILE;
        vec maxima = vec_splat(softmax->max);
        for (int64_t key = keys.begin; key < keys.end; key += LANES)
            maxima = vec_max(vec_load(scores + key), maxima);
        const float max = vec_reduce_max(maxima);

        vec sum = vec_zero();
        for (int64_t key = keys.begin; key < keys.end; key += LANES) {
            const vec weight = vec_exp(vec_load(scores + key) - max);
            vec_store(scores + key, weight);
            sum += weight;
        }
        const vec rescale = vec_exp(vec_splat(softmax->max - max));
        float *lane_sums = head->lane_sums + row * LANES;
        vec_store(lane_sums, vec_fma(vec_load(lane_sums), rescale, sum));
        head->rescale[row] = rescale[0];
        softmax->max = max;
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
