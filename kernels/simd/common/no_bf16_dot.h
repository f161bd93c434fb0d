/* For an ISA without bf16 products. Shared code calls these only under HAS_BF16_DOT. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_NO_BF16_DOT_H
#define LOWTRI_KERNELS_SIMD_COMMON_NO_BF16_DOT_H

enum { HAS_BF16_DOT = 0 };

#define vec_dot_pairs(a, b, sum) (__builtin_unreachable(), (a) + (b) + (sum))
#define vec_pair_up(first, second) (__builtin_unreachable(), (first) + (second))
#define vec_join_bf16(low, high) (__builtin_unreachable(), (low) + (high))

#endif
