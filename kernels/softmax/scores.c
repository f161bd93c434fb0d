#include "kernels/softmax/scores.h"

#include "kernels/formats/convert.h"
#include "kernels/softmax/transcendental.h"

void apply_softcap(float *scores, int64_t count, int64_t stride, int64_t vectors, float cap) {
    const float inverse = 1 / cap;
    for (int64_t line = 0; line < count; line++) {
        for (int64_t v = 0; v < vectors; v++) {
            float *address = scores + line * stride + v * LANES;
            vec_store(address, vec_tanh(vec_load(address) * inverse) * cap);
        }
    }
}

INLINE void load_tensor_bias(const struct job *job, const struct row *row, struct range keys,
                             float *bias) {
    const lowtri_tensor *tensor = &job->score->bias;
    const int64_t count = length(keys);
    widen_row(bias, tensor, mask_address(job, tensor, row) + keys.begin * tensor->element_stride,
              count);
    if (!job->score->bias_scale) return;
    /* The clamp keeps a finite bias finite, and 0 * bias lets an infinite one through as NaN. */
    const float scale = job->score->bias_scale[row->head];
    for (int64_t key = 0; key < count; key += LANES) {
        const vec entries = vec_load(bias + key), scaled = entries * scale + entries * 0;
        vec_store(bias + key, vec_min(vec_splat(FLT_MAX), vec_max(vec_splat(-FLT_MAX), scaled)));
    }
}

INLINE void subtract_alibi(const struct job *job, const struct row *row, struct range keys,
                           float *bias) {
    const struct sequence *sequence = job->sequence;
    const float slope = job->score->alibi_slopes[row->head];
    if (sequence->key_positions) {
        for (int64_t column = keys.begin; column < keys.end; column++) {
            const float distance = (float)(row->position - sequence->key_positions[column]);
            bias[column - keys.begin] -= slope * __builtin_fabsf(distance);
        }
        return;
    }
    const vec lanes = __builtin_convertvector((vec_i32)vec_lane_numbers(), vec);
    for (int64_t column = keys.begin; column < keys.end; column += LANES) {
        const vec distance = (float)(row->position - (column - sequence->key_origin)) - lanes;
        float *address = bias + (column - keys.begin);
        vec_store(address, vec_load(address) - vec_abs(distance) * slope);
    }
}

void load_bias(const struct job *job, const struct row *row, const struct tile *tile, float *bias) {
    struct range keys = whole_grains(tile, tile->keys, LANES);
    keys.begin = max64(keys.begin, 0);
    bias += keys.begin - tile->origin;
    const int64_t count = length(keys);
    keys.end = min64(keys.end, tile->live.end);

    const int64_t loaded = tile->biased ? round_up(length(keys), LANES) : 0;
    for (int64_t key = loaded; key < count; key += LANES) vec_store(bias + key, vec_zero());
    if (tile->biased) load_tensor_bias(job, row, keys, bias);
    if (job->score->alibi_slopes) subtract_alibi(job, row, keys, bias);
}
