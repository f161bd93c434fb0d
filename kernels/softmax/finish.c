#include "kernels/softmax/finish.h"

#include <sleef.h>

#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"
#include "kernels/softmax/transcendental.h"

/* What runs once per row is SLEEF's, within one unit in the last place. These forms give the same
 * bits on every CPU. Its plain names would probe the CPU, by replacing the host's SIGILL handler.
 */
#define row_exp Sleef_expf1_u10purec
#define row_log Sleef_logf1_u10purec

void add_part(struct softmax_state *state, const struct softmax_state *part, int64_t width) {
    const vec weight = vec_exp(vec_splat(part->max - state->max));
    state->sum += weight[0] * part->sum;
    for (int64_t column = 0; column < width; column += LANES) {
        float *address = state->values + column;
        vec_store(address, vec_fma(vec_load(part->values + column), weight, vec_load(address)));
    }
}

struct normaliser {
    float factor;   /* a key's weight is exp(score - state->max) times this */
    float max, sum; /* with the sink */
};

INLINE struct normaliser normalise(const struct softmax_state *state, float sink) {
    const float max = state->max, sum = state->sum;
    if (sink == -INFINITY) return (struct normaliser){sum == 0 ? 0 : 1 / sum, max, sum};
    const float highest = sink > max ? sink : max;
    const float rescale = row_exp(max - highest);
    const float with_sink = sum * rescale + row_exp(sink - highest);
    return (struct normaliser){rescale / with_sink, highest, with_sink};
}

float final_weight(const struct softmax_state *state, float sink, float score) {
    return row_exp(score - state->max) * normalise(state, sink).factor;
}

INLINE void scale_row(lowtri_type type, char *row, const float *floats, int64_t width,
                      float factor) {
    if (!has_trait(type, FORMAT_FLOAT)) return;
    for (int64_t column = 0; column < width; column += LANES) {
        const vec scaled = scale_output(vec_load(floats + column), vec_splat(factor));
        store_vector(type, row + bytes_in(type, column), (const float *)&scaled);
    }
}

float output_factor(const struct softmax_state *state, const struct row_output *output) {
    const struct normaliser normaliser = normalise(state, output->sink);
    if (output->lse) *output->lse = normaliser.max + row_log(normaliser.sum);
    return normaliser.factor * output->scale;
}

void finish_row(const struct softmax_state *state, const struct row_output *output) {
    const float factor = output_factor(state, output);
    const lowtri_tensor *tensor = &output->matrix->tensor;
    const int64_t width = output->matrix->width;
    if (has_contiguous_rows(tensor) && width % LANES == 0) {
        SPECIALISE_BY_TYPE(scale_row, tensor->type, output->address, state->values, width, factor);
        return;
    }
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
    scale_row(LOWTRI_F32, (char *)floats, state->values, width, factor);
    narrow_row(output->address, tensor, floats, width);
}

void deliver_row(const struct job *job, const struct row_set *set, int i,
                 const struct softmax_state *state) {
    if (!job->parts) {
        const struct row_output output = output_of(job, set->rows[i].head, set->rows[i].query);
        finish_row(state, &output);
        return;
    }
    const int64_t width = job->cache->v.width;
    struct softmax_state *part = state_at(job->parts, set->first + i - job->rows.begin, width);
    part->max = state->max;
    part->sum = state->sum;
    widen_contiguous(LOWTRI_F32, part->values, (const char *)state->values, round_up(width, LANES));
}
