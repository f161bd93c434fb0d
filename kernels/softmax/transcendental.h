/* The two functions that run once per score. Inline, they are over twice as fast as SLEEF's. */
#ifndef LOWTRI_KERNELS_SOFTMAX_TRANSCENDENTAL_H
#define LOWTRI_KERNELS_SOFTMAX_TRANSCENDENTAL_H

#include "exponent.h"

enum { EXP_BATCH = 4 };

/* e^x for x <= 0, as 2^(floor(t) + offset) * 2^fraction(t) with t = x log2(e) - offset. Below -1 a
 * fraction is exact, so all tiers with an offset of one agree. `terms` are a polynomial for
 * 2^fraction, highest first. Rounding t adds up to 8e-8 |x| + 5e-8 to its error. Zero gives exactly
 * one, anything below -88 exactly zero, and NaN gives NaN.
 *
 * The vectors go step by step together: one's chain is longer than a CPU looks ahead. */
INLINE void exp_by_polynomial(vec *x, int count, const float *terms, int degree) {
    vec exponents[EXP_BATCH], fractions[EXP_BATCH];
    UNROLLED for (int i = 0; i < count; i++) exponents[i] =
        vec_clamp_exponent(vec_fma(x[i], vec_splat(1.44269504F), vec_splat(-EXPONENT_OFFSET)));
    UNROLLED for (int i = 0; i < count; i++) {
        fractions[i] = vec_fraction(exponents[i]);
        x[i] = vec_splat(terms[0] * POWER_SHORTFALL);
    }
    UNROLLED for (int term = 1; term <= degree; term++) {
        UNROLLED for (int i = 0; i < count; i++) x[i] =
            vec_fma(fractions[i], x[i], vec_splat(terms[term] * POWER_SHORTFALL));
    }
    UNROLLED for (int i = 0; i < count; i++) x[i] = vec_scale_by_power(x[i], exponents[i]);
}

/* A minimax fit on [0, 1), within 9e-8. */
INLINE void vec_exp_each(vec *x, int count) {
    static const float terms[] = {0.00186715042F, 0.00901698694F, 0.0557999425F,
                                  0.240164444F,   0.693151295F,   1};
    exp_by_polynomial(x, count, terms, 5);
}

/* Within 9e-5, for weights that are about to be rounded to 16 bits. */
INLINE void vec_rough_exp_each(vec *x, int count) {
    static const float terms[] = {0.0770670420F, 0.227644991F, 0.695116786F, 1};
    exp_by_polynomial(x, count, terms, 3);
}

INLINE vec vec_exp(vec x) {
    vec_exp_each(&x, 1);
    return x;
}

/* x P(x^2) / Q(x^2), a minimax fit of the relative error on [-9, 9], beyond which tanh rounds to
 * one. Within 4e-7 with rounding. NaN gives NaN. */
INLINE vec vec_tanh(vec x) {
    x = vec_min(vec_splat(9), vec_max(vec_splat(-9), x));
    const vec square = x * x;
    vec p = vec_fma(square, vec_splat(1.34195598e-8F), vec_splat(2.06610775e-5F));
    p = vec_fma(square, p, vec_splat(0.00349898499F));
    p = vec_fma(square, p, vec_splat(0.13383971F));
    vec q = vec_fma(square, vec_splat(7.80462332e-7F), vec_splat(0.000329102013F));
    q = vec_fma(square, q, vec_splat(0.0258901644F));
    q = vec_fma(square, q, vec_splat(0.467172925F));
    return vec_fma(x * square, p, x) / vec_fma(square, q, vec_splat(1));
}

#endif
