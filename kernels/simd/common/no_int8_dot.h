/* For an ISA without int8 products. Shared code calls these only under HAS_INT8_DOT. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_NO_INT8_DOT_H
#define LOWTRI_KERNELS_SIMD_COMMON_NO_INT8_DOT_H

enum { HAS_INT8_DOT = 0 };

#define vec_load_quants(type, block, first) \
    ((void)(type), (void)(block), (void)(first), (vec_i32){0})
#define vec_load_quant_scales(type, block) (__builtin_unreachable(), vec_zero())
#define vec_dot_quads(keys, queries, sum) (__builtin_unreachable(), (keys) + (queries) + (sum))

#endif
