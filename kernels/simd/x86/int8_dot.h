/* int8 products at either vector length. A quad is four int8 numbers in one lane. Sums are int32
 * numbers in a `vec`. */
#ifndef LOWTRI_KERNELS_SIMD_X86_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_X86_INT8_DOT_H

#include "bytes.h"
#include "int16_dot.h"

/* ---- Prefill's QK: quads of keys times quads of queries ---- */

#ifdef VNNI
/* Added to every key beforehand, since the instruction wants them unsigned. */
enum { KEY_BIAS = 128 };

/* Adds each quad's four products to `sum`. */
INLINE vec vec_dot_quads(vec keys, vec queries, vec sum) {
    __asm__(VNNI("vpdpbusd %2, %1, %0") : "+v"(sum) : "v"(keys), "v"(queries));
    return sum;
}

/* The same as a tile_multiply. */
static inline vec tile_dot_quads(vec queries, vec key, vec sum) {
    return vec_dot_quads(key, queries, sum);
}
#endif

/* ---- Streams: values of 8 bits times weights of 16. In QK, keys are the values and a query is the
 * weights. ---- */

enum {
    LANE_VALUES = 2,  /* the keys whose values share a lane */
    WEIGHT_LIMBS = 1, /* the lanes that their weights fill, each with a sum of its own */
};

/* Stores the low 16 bits of each lane, as vec_dot_values wants them. */
INLINE void vec_store_weights(void *address, vec_u32 weights) {
    vec_store_u16(address, __builtin_convertvector(weights, vec_u16));
}

/* Shares each quad out among 4 / LANE_VALUES vectors of values: its even bytes, then its odd ones.
 */
INLINE void vec_split_quads(vec values[2], vec quads) {
    typedef int16_t words __attribute__((vector_size(sizeof(vec))));
    typedef uint16_t unsigned_words __attribute__((vector_size(sizeof(vec))));
    values[0] = (vec)((words)((unsigned_words)quads << 8) >> 8);
    values[1] = (vec)((words)quads >> 8);
}

/* As vec_store_weights, in the order of those values: the middle two of each four change places. */
INLINE void vec_store_query(void *address, vec_u32 query) {
    typedef uint64_t fours __attribute__((vector_size(sizeof(vec_u16))));
    const fours words = (fours) __builtin_convertvector(query, vec_u16);
    const fours change = (words ^ words >> 16) & 0xffff0000;
    vec_store_u16(address, (vec_u16)(words ^ change ^ change << 16));
}

/* From the sums of all the limbs. */
INLINE vec vec_join_limbs(const vec sums[WEIGHT_LIMBS]) {
    return vec_from_i32(sums[0]);
}

/* `values` is from vec_mingle_values or vec_split_quads, and `limbs` are the stored weights of its
 * keys. */
INLINE vec vec_dot_values(vec values, const float *limbs, int i, vec sum) {
    return vec_dot_words(values, vec_splat(limbs[i]), sum);
}

#endif
