/* From a row's running total to its output. */
#ifndef LOWTRI_KERNELS_FINISH_H
#define LOWTRI_KERNELS_FINISH_H

#include <sleef.h>

#include "kernels/contract/job.h"
#include "kernels/narrow.h"
#include "kernels/row_set.h"
#include "kernels/transcendental.h"

NOINLINE void add_part(struct row_total *total, const struct row_total *part, int64_t width) {
    const vec weight = vec_exp(vec_splat(part->top - total->top));
    total->sum += weight[0] * part->sum;
    for (int64_t column = 0; column < width; column += LANES) {
        float *address = total->values + column;
        vec_store(address, vec_fma(vec_load(part->values + column), weight, vec_load(address)));
    }
}

/* A key's weight is exp(score - top) * factor, given the row's own top score. */
struct normaliser {
    float factor;
    float top, sum; /* with the sink */
};

/* SLEEF's plain names would probe the CPU on first use, by replacing the host's SIGILL handler. */
INLINE struct normaliser normalise(float top, float sum, float sink) {
    if (sink == -INFINITY) return (struct normaliser){sum == 0 ? 0 : 1 / sum, top, sum};
    const float highest = sink > top ? sink : top;
    const float rescale = Sleef_expf1_u10purec(top - highest);
    sum = sum * rescale + Sleef_expf1_u10purec(sink - highest);
    return (struct normaliser){rescale / sum, highest, sum};
}

/* Adding zero turns -0 into 0, whose sign a hidden value could otherwise decide. */
INLINE void scale_row(lowtri_type type, char *row, const float *floats, int64_t width,
                      float factor) {
    for (int64_t column = 0; column < width; column += LANES)
        store_elements(type, row + bytes_in(type, column),
                       vec_load(floats + column) * factor + 0.0F);
}

NOINLINE void finish_row(const struct row_total *total, const struct row_output *output) {
    const struct normaliser normaliser = normalise(total->top, total->sum, output->sink);
    if (output->lse) *output->lse = normaliser.top + Sleef_logf1_u10purec(normaliser.sum);

    const float factor = normaliser.factor * output->scale;
    const int64_t width = output->width;
    const lowtri_type type = output->tensor->type;
    if (!has_contiguous_rows(output->tensor) || width % LANES != 0) {
        alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
        scale_row(LOWTRI_F32, (char *)floats, total->values, width, factor);
        narrow_row(output->address, output->tensor, floats, width);
    } else if (type == LOWTRI_F16) {
        scale_row(LOWTRI_F16, output->address, total->values, width, factor);
    } else if (type == LOWTRI_BF16) {
        scale_row(LOWTRI_BF16, output->address, total->values, width, factor);
    } else {
        scale_row(LOWTRI_F32, output->address, total->values, width, factor);
    }
}

/* Hands over row `i` of a set: to the output, or to the merge if the job has only some keys. */
INLINE void deliver_row(const struct job *job, const struct row_set *set, int i,
                        const struct row_total *total) {
    const int64_t width = job->call->args.value_width;
    if (job->partials) {
        struct row_total *part =
            row_total_at(job->partials, set->first + i - job->rows.begin, width);
        part->top = total->top;
        part->sum = total->sum;
        widen_contiguous(LOWTRI_F32, part->values, (const char *)total->values,
                         round_up(width, LANES));
        return;
    }
    const struct row_output output = output_of(job, set->rows[i].head, set->rows[i].query);
    finish_row(total, &output);
}

/* A bit for each lane that is finite in all of `count` vectors, `stride` floats apart. */
INLINE uint32_t finite_lanes(const float *floats, int64_t count, int64_t stride) {
    vec_u32 poison = {0};
    for (int64_t i = 0; i < count; i++) poison |= (vec_u32)(vec_load(floats + i * stride) * 0);
    return vec_at_most((vec)poison, vec_zero());
}

#endif
