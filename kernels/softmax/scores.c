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

static void gather_bias(const lowtri_tensor *tensor, const char *row, const int32_t *columns,
                        int64_t count, float *bias) {
    const lowtri_tensor packed = {.type = tensor->type, .element_stride = unit_bytes(tensor->type)};
    alignas(CACHE_LINE) char entries[MAX_KEY_TILE * sizeof(float)];
    for (int64_t i = 0; i < count; i++) {
        const char *entry = row + columns[i] * tensor->element_stride;
        if (tensor->type == LOWTRI_F32)
            memcpy(entries + i * sizeof(float), entry, sizeof(float));
        else
            memcpy(entries + i * sizeof(uint16_t), entry, sizeof(uint16_t));
    }
    widen_row(bias, &packed, entries, count);
}

INLINE void load_tensor_bias(const struct job *job, const struct row *row, struct range keys,
                             float *bias) {
    const lowtri_tensor *tensor = &job->score->bias;
    const int64_t count = length(keys);
    const char *entries = mask_address(job, tensor, row);
    if (job->sequence->key_list)
        gather_bias(tensor, entries, job->sequence->key_list + keys.begin, count, bias);
    else
        widen_row(bias, tensor, entries + keys.begin * tensor->element_stride, count);
    if (!job->score->bias_scale) return;
    /* The clamp keeps a finite bias finite, and 0 * bias lets an infinite one through as NaN. */
    const float scale = job->score->bias_scale[row->head];
    for (int64_t key = 0; key < count; key += LANES) {
        const vec given = vec_load(bias + key), scaled = given * scale + given * 0;
        vec_store(bias + key, vec_min(vec_splat(FLT_MAX), vec_max(vec_splat(-FLT_MAX), scaled)));
    }
}

INLINE void subtract_alibi(const struct job *job, const struct row *row, struct range keys,
                           float *bias) {
    const struct sequence *sequence = job->sequence;
    const float slope = job->score->alibi_slopes[row->head];
    if (sequence->key_positions || sequence->key_list) {
        for (int64_t key = keys.begin; key < keys.end; key++) {
            const int64_t column = column_of(sequence, key);
            const int64_t position = sequence->key_positions ? sequence->key_positions[column]
                                                             : column - sequence->key_origin;
            bias[key - keys.begin] -= slope * __builtin_fabsf((float)(row->position - position));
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
