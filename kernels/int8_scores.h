/* Decode's QK in int8, for q8_0 and q4_0 keys under LOWTRI_PRECISION_FAST. Q is quantised in the
 * same blocks as K, which costs about 5e-3 of a score's spread. */
#ifndef LOWTRI_KERNELS_INT8_SCORES_H
#define LOWTRI_KERNELS_INT8_SCORES_H

#include "kernels/widen.h"

enum {
    QUAD_COLUMNS = 4 * LANES, /* in one vector of quads */
    INT8_STEP_COLUMNS = (int)QUAD_COLUMNS > (int)QUANT_BLOCK ? (int)QUAD_COLUMNS : (int)QUANT_BLOCK,
};

/* QUAD_COLUMNS floats of a query are replaced by these vectors. */
enum { QUERY_QUADS = 0, QUERY_CORRECTIONS = LANES, QUERY_SCALES = 2 * LANES };

typedef uint8_t vec_u8 __attribute__((vector_size(LANES)));

/* Returns the block's scale, which is NaN if any element is not finite. */
INLINE float quantise_query_block(uint8_t *bytes, const float *floats) {
    vec sizes = vec_zero(), poison = vec_zero();
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) {
        sizes = vec_max(vec_abs(vec_load(floats + i)), sizes);
        poison += vec_load(floats + i) * 0;
    }
    const float scale = vec_top(sizes) / 127, inverse = scale > 0 ? 1 / scale : 0;
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) {
        /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
        const vec_u32 rounded = (vec_u32)(vec_load(floats + i) * inverse + 0x1.8p23F);
        const vec_u8 narrow = __builtin_convertvector(rounded, vec_u8);
        memcpy(bytes + i, &narrow, sizeof narrow);
    }
    return scale + vec_sum(poison);
}

static inline void quantise_query(float *query, int64_t width) {
    for (float *step = query; step < query + width; step += INT8_STEP_COLUMNS) {
        uint8_t bytes[INT8_STEP_COLUMNS];
        float scales[INT8_STEP_COLUMNS / 4];
        for (int first = 0; first < INT8_STEP_COLUMNS; first += QUANT_BLOCK) {
            const float scale = quantise_query_block(bytes + first, step + first);
            for (int i = 0; i < QUANT_BLOCK / 4; i++) scales[first / 4 + i] = scale;
        }
        for (int first = 0; first < INT8_STEP_COLUMNS; first += QUAD_COLUMNS) {
            const vec_i32 quads = (vec_i32)vec_load(bytes + first), zero = {0};
            vec_store(step + first + QUERY_QUADS, (vec)quads);
            vec_store(step + first + QUERY_CORRECTIONS, (vec)-vec_dot_quads(zero, quads, zero));
            vec_store(step + first + QUERY_SCALES, vec_load(scales + first / 4));
        }
    }
}

/* Adds the products of QUAD_COLUMNS columns of one key and one query. */
INLINE vec multiply_quads(lowtri_type type, const char *block, int first, const float *query,
                          vec sum) {
    const vec_i32 products =
        vec_dot_quads(vec_load_quants(type, block, first), (vec_i32)vec_load(query + QUERY_QUADS),
                      (vec_i32)vec_load(query + QUERY_CORRECTIONS));
    return vec_fma(__builtin_convertvector(products, vec),
                   vec_load_quant_scales(type, block) * vec_load(query + QUERY_SCALES), sum);
}

#endif
