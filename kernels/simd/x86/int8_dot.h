/* int8 products at either vector length. A quad is four int8 numbers in one lane. Sums are int32
 * numbers in a `vec`. */
#ifndef LOWTRI_KERNELS_SIMD_X86_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_X86_INT8_DOT_H

#include "bytes.h"
#include "int16_dot.h"

/* ---- QK ---- */

#ifdef VNNI
enum {
    KEY_BIAS = 128
}; /* added to every key beforehand, since the instruction wants them unsigned */
#else
enum { KEY_BIAS = 0 };
#endif

/* Adds each quad's four products to `sum`. No query is -128. */
INLINE vec vec_dot_quads(vec keys, vec queries, vec sum) {
#ifdef VNNI
    __asm__(VNNI("vpdpbusd %2, %1, %0") : "+v"(sum) : "v"(keys), "v"(queries));
    return sum;
#else
    return vec_dot_words(vec_byte_products(keys, queries), (vec)((vec_u32){0} + 0x10001), sum);
#endif
}

/* The same for quad `i` of LANES / 2 of one query, broadcast. */
INLINE vec vec_dot_query(vec keys, const float *quads, int i, vec sum) {
    return vec_dot_quads(keys, vec_splat(quads[i]), sum);
}

/* The same as a tile_multiply. */
static inline vec tile_dot_quads(vec queries, vec key, vec sum) {
    return vec_dot_quads(key, queries, sum);
}

/* ---- PV: values of 8 bits times weights of 16, with a column in each lane ---- */

enum {
    LANE_VALUES = 2,  /* the keys whose values share a lane */
    WEIGHT_LIMBS = 1, /* the lanes that their weights fill, each with a sum of its own */
};

/* Stores the low 16 bits of each lane, as vec_dot_values wants them. */
INLINE void vec_store_weights(void *address, vec_u32 weights) {
    vec_store_u16(address, __builtin_convertvector(weights, vec_u16));
}

/* `values` is from vec_mingle_values, and `limbs` are the stored weights of its keys. */
INLINE vec vec_dot_values(vec values, const float *limbs, int i, vec sum) {
    return vec_dot_words(values, vec_splat(limbs[i]), sum);
}

#endif
