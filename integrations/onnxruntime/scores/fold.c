/* One row's terms as one bias. The loops are written for the compiler to vectorise. */
#include <math.h>
#include <string.h>

#include "scores/terms.h"

enum { LANES = 16 };

/* Under this size, the order of two additions changes a score by less than 2^-16. */
static const float moderate = 256;
/* A bias this low rounds away whole any product or other term under `absorbed`. */
static const float absorbing = -0x1p100f, absorbed = 0x1p60f;

static inline void apply_term(const struct term *term, const char *restrict entries, int64_t stride,
                              float *restrict bias, int64_t keys) {
    if (term->kind == ADD_BIAS) {
        for (int64_t key = 0; key < keys; key++)
            bias[key] += *(const float *)(entries + key * stride);
        return;
    }
    const float fill = term->fill;
    const bool fills_false = term->kind == FILL_WHERE_FALSE;
    for (int64_t key = 0; key < keys; key++)
        bias[key] = (entries[key * stride] == 0) == fills_false ? fill : bias[key];
}

/* Passes over NaN, which stays in the bias and reaches the row from there. */
static float highest(const float *bias, int64_t keys) {
    float tops[LANES], top = -INFINITY;
    for (int lane = 0; lane < LANES; lane++) tops[lane] = top;
    int64_t key = 0;
    for (; key + LANES <= keys; key += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            tops[lane] = bias[key + lane] > tops[lane] ? bias[key + lane] : tops[lane];
    }
    for (; key < keys; key++) top = bias[key] > top ? bias[key] : top;
    for (int lane = 0; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
    return top;
}

/* Whether the term changes the score of a key that is not hidden. */
static inline bool touches_shown_key(const struct term *term, const char *entries, int64_t stride,
                                     const float *bias, int64_t keys) {
    const bool fills_false = term->kind == FILL_WHERE_FALSE;
    int found = 0;
    if (term->kind == ADD_BIAS) {
        for (int64_t key = 0; key < keys; key++)
            found |= (*(const float *)(entries + key * stride) != 0) & (bias[key] != -INFINITY);
    } else {
        for (int64_t key = 0; key < keys; key++)
            found |= ((entries[key * stride] == 0) == fills_false) & (bias[key] != -INFINITY);
    }
    return found;
}

bool fold_terms(const struct scored_call *scored, int64_t batch, int64_t head, int64_t query,
                double bound, float *bias) {
    const struct term *const terms = scored->terms, *const end = terms + scored->term_count;
    const int64_t keys = scored->call.keys;
    memset(bias, 0, keys * sizeof *bias);
    for (const struct term *term = terms; term < end; term++) {
        const char *entries = row_of(&term->entries, batch, head, query);
        const int64_t stride = term->entries.element_stride;
        if (stride == sizeof(float))
            apply_term(term, entries, sizeof(float), bias, keys);
        else if (stride == 1)
            apply_term(term, entries, 1, bias, keys);
        else
            apply_term(term, entries, stride, bias, keys);
    }

    /* The library gives zeros for a row of -inf, and Softmax gives NaN. */
    const float top = highest(bias, keys);
    if (top == -INFINITY) return scored->zeroes_nan;

    /* The best key scores at least top - bound, and any other at most its bias + bound. The last
     * part of the gap covers the rounding of those sums. */
    const float cut = (float)(top - (2 * bound + VANISHING_GAP + (fabsf(top) + bound) * 0x1p-20));
    if (cut > -INFINITY)
        for (int64_t key = 0; key < keys; key++)
            bias[key] = bias[key] < cut ? -INFINITY : bias[key];

    if (scored->term_count == 1 && terms->kind == ADD_BIAS) return true;
    if (top <= absorbing && bound < absorbed) return true;

    /* A bias would add the product to a score that was filled, and round two large addends in
     * another order. */
    int large_addends = 0;
    for (const struct term *term = terms; term < end; term++) {
        if (term->kind == ADD_BIAS && fabsf(top) < moderate) continue;
        const char *entries = row_of(&term->entries, batch, head, query);
        const int64_t stride = term->entries.element_stride;
        const bool touches = stride == 1 ? touches_shown_key(term, entries, 1, bias, keys)
                                         : touches_shown_key(term, entries, stride, bias, keys);
        if (touches && (term->kind != ADD_BIAS || ++large_addends > 1)) return false;
    }
    return true;
}
