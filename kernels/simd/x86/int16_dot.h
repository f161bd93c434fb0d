/* int16 products at either vector length. A pair is two int16 numbers in one lane.
 *
 * Sums are int32 numbers in a `vec`, as register tiles keep them. The instructions are spelled out
 * because, given intrinsics, gcc reorders the additions and copies the sums until a tile spills. */
#ifndef LOWTRI_KERNELS_SIMD_X86_INT16_DOT_H
#define LOWTRI_KERNELS_SIMD_X86_INT16_DOT_H

#include "vec.h"

#if defined(__AVX512VNNI__)
#define VNNI(instruction) instruction
#elif defined(__AVXVNNI__)
#define VNNI(instruction) "%{vex%} " instruction
#endif

/* For the norms of rows. */
INLINE vec vec_sqrt(vec x) {
    __asm__("vsqrtps %0, %0" : "+v"(x));
    return x;
}

/* Each product of two words, divided by 2^15 and rounded. */
INLINE vec vec_scaled_word_products(vec a, vec b) {
    __asm__("vpmulhrsw %1, %0, %0" : "+v"(a) : "v"(b));
    return a;
}

/* Adds both products of each pair to `sum`. */
static inline vec vec_dot_words(vec a, vec b, vec sum) {
#ifdef VNNI
    __asm__(VNNI("vpdpwssd %2, %1, %0") : "+v"(sum) : "v"(a), "v"(b));
#else
    vec products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(products)
            : "v"(a), "v"(b));
#endif
    return sum;
}

#endif
