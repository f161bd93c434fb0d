/* Decode's QK in int8, for quantised keys under LOWTRI_PRECISION_FAST. Q is quantised in the same
 * blocks as K, which costs about 5e-3 of a score's spread. */
#ifndef LOWTRI_KERNELS_DECODE_INT8_QUERY_H
#define LOWTRI_KERNELS_DECODE_INT8_QUERY_H

#include "int8_dot.h"
#include "kernels/base/linkage.h"
#include "kernels/formats/formats.h"

enum {
    INT8_COLUMNS = 4 * LANES, /* in one vector of bytes */
    INT8_STEP_COLUMNS = (int)INT8_COLUMNS > (int)QUANT_BLOCK ? (int)INT8_COLUMNS : (int)QUANT_BLOCK,
};

/* Every INT8_COLUMNS floats of a query are replaced by these vectors. */
enum { QUERY_BYTES, QUERY_CORRECTIONS, QUERY_SCALES };

/* `width` is a multiple of INT8_STEP_COLUMNS. */
void quantise_query(float *query, int64_t width) PER_TIER(quantise_query);

INLINE vec_i32 load_int8(lowtri_type type, const char *block, int first) {
    switch (type) {
        FOR_EACH_INT8_FORMAT(CALL_BY_NAME, return load_int8_, block, first)
    default: return (vec_i32){0};
    }
}

/* Adds the products of INT8_COLUMNS columns of one key and one query, whose vectors lie `stride`
 * apart. */
INLINE vec multiply_int8(lowtri_type type, const char *block, int first, const float *query,
                         int64_t stride, vec sum) {
    const vec_i32 products = vec_dot_quads(load_int8(type, block, first),
                                           (vec_i32)vec_load(query + QUERY_BYTES * stride),
                                           (vec_i32)vec_load(query + QUERY_CORRECTIONS * stride));
    const vec scales = vec_load_block_scales(block, unit_bytes(type));
    return vec_fma(__builtin_convertvector(products, vec),
                   scales * vec_load(query + QUERY_SCALES * stride), sum);
}

#endif
