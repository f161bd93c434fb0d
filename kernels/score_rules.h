/* What changes a score after the product: softcap, bias and ALiBi. */
#ifndef LOWTRI_KERNELS_SCORE_RULES_H
#define LOWTRI_KERNELS_SCORE_RULES_H

#include <float.h>

#include "kernels/transcendental.h"
#include "kernels/visibility.h"

/* What q.k is multiplied by. It is folded into Q where that costs no precision. */
INLINE float score_scale(const struct job *job) {
    return job->call->args.scale * descale(job->call->args.k_descale, job);
}

/* Caps `vectors` vectors in each of `count` lines that start `stride` floats apart. */
NOINLINE void apply_softcap(float *scores, int64_t count, int64_t stride, int64_t vectors,
                            float cap) {
    const float inverse = 1 / cap;
    for (int64_t line = 0; line < count; line++) {
        for (int64_t v = 0; v < vectors; v++) {
            float *address = scores + line * stride + v * LANES;
            vec_store(address, vec_tanh(vec_load(address) * inverse) * cap);
        }
    }
}

INLINE bool has_terms(const struct job *job, const struct tile *tile) {
    return tile->biased || job->call->args.alibi_slopes;
}

INLINE void load_bias(const struct job *job, const struct row *row, struct range keys,
                      float *terms) {
    const lowtri_attention *args = &job->call->args;
    const int64_t count = length(keys);
    widen_row(terms, &args->bias,
              mask_address(job, &args->bias, row) + keys.begin * args->bias.element_stride, count);
    if (!args->bias_scale) return;
    /* The clamp keeps a finite bias finite, and 0 * bias lets an infinite one through as NaN. */
    for (int64_t key = 0; key < count; key += LANES) {
        const vec bias = vec_load(terms + key);
        const vec scaled = bias * args->bias_scale[row->head] + bias * 0;
        vec_store(terms + key, vec_min(vec_splat(FLT_MAX), vec_max(vec_splat(-FLT_MAX), scaled)));
    }
}

INLINE void subtract_alibi(const struct job *job, const struct row *row, struct range keys,
                           float *terms) {
    const struct sequence *sequence = job->sequence;
    const float slope = job->call->args.alibi_slopes[row->head];
    if (sequence->key_positions) {
        for (int64_t column = keys.begin; column < keys.end; column++) {
            const float distance = (float)(row->position - sequence->key_positions[column]);
            terms[column - keys.begin] -= slope * __builtin_fabsf(distance);
        }
        return;
    }
    const vec lanes = __builtin_convertvector((vec_i32)vec_lane_numbers(), vec);
    for (int64_t column = keys.begin; column < keys.end; column += LANES) {
        const vec distance = (float)(row->position - (column - sequence->key_origin)) - lanes;
        float *address = terms + (column - keys.begin);
        vec_store(address, vec_load(address) - vec_abs(distance) * slope);
    }
}

/* Writes bias_scale * bias - slope * distance for one row, from the tile's origin, over the whole
 * vectors that its keys touch. What hidden keys get does not matter. */
NOINLINE void load_terms(const struct job *job, const struct row *row, const struct tile *tile,
                         float *terms) {
    struct range keys = round_out(tile->keys, LANES);
    terms += keys.begin - tile->origin;
    const int64_t count = length(keys);
    keys.end = min64(keys.end, tile->live.end);

    const int64_t loaded = tile->biased ? round_up(length(keys), LANES) : 0;
    for (int64_t key = loaded; key < count; key += LANES) vec_store(terms + key, vec_zero());
    if (tile->biased) load_bias(job, row, keys, terms);
    if (job->call->args.alibi_slopes) subtract_alibi(job, row, keys, terms);
}

#endif
