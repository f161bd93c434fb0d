/* From a row's softmax state to its output. */
#ifndef LOWTRI_KERNELS_SOFTMAX_FINISH_H
#define LOWTRI_KERNELS_SOFTMAX_FINISH_H

#include "kernels/masks/row_set.h"
#include "vec.h"

/* Adds `part` to a state whose `max` is already the highest of all its parts. */
void add_part(struct softmax_state *state, const struct softmax_state *part, int64_t width)
    PER_SIMD(add_part);

/* The weight of a key with this score, once the row has seen all its keys. */
float final_weight(const struct softmax_state *state, float sink, float score)
    PER_SIMD(final_weight);

/* Writes the LSE if it is wanted, and returns what the row's values are to be multiplied by. */
float output_factor(const struct softmax_state *state, const struct row_output *output)
    PER_SIMD(output_factor);

/* Adding zero turns -0 into 0, whose sign a hidden value could otherwise decide. */
INLINE vec scale_output(vec values, vec factor) {
    return values * factor + 0.0F;
}

void finish_row(const struct softmax_state *state, const struct row_output *output)
    PER_SIMD(finish_row);

/* Hands over row `i` of a set: to the output, or to the merge if the job has only some keys. */
void deliver_row(const struct job *job, const struct row_set *set, int i,
                 const struct softmax_state *state) PER_SIMD(deliver_row);

/* A bit for each lane that is finite in all of `count` vectors, `stride` floats apart. */
INLINE uint32_t finite_lanes(const float *floats, int64_t count, int64_t stride) {
    vec_u32 poison = {0};
    for (int64_t i = 0; i < count; i++) poison |= (vec_u32)(vec_load(floats + i * stride) * 0);
    return vec_at_most((vec)poison, vec_zero());
}

#endif
