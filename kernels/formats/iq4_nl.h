/* A scale, then nibbles, each of which names one of 16 unevenly spaced levels. */
#ifndef LOWTRI_KERNELS_FORMATS_IQ4_NL_H
#define LOWTRI_KERNELS_FORMATS_IQ4_NL_H

#include "kernels/formats/codes.h"

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

INLINE vec load_iq4_nl(const char *block, int64_t first) {
    return load_four_bits((struct coding){.levels = iq4_levels}, block, first);
}

/* A first guess, which puts the extreme element on the lowest level. */
INLINE float scale_iq4_nl(const float *floats) {
    const float extreme = block_extreme(floats);
    return fabsf(extreme) < 1e-15F ? 0 : extreme / (float)iq4_levels[0];
}

/* A tie goes to the higher level. */
INLINE vec_i32 nearest_level(vec steps) {
    vec_i32 code = {0};
    UNROLLED for (int i = 0; i < 15; i++) code -=
        steps >= 0.5F * (float)(iq4_levels[i] + iq4_levels[i + 1]);
    return code;
}

/* Least squares, with each element weighted by its own square. The sums go in ggml's order. */
INLINE float fit_scale(const float *floats, const vec_i32 codes[BLOCK_VECTORS]) {
    float products = 0, squares = 0;
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        UNROLLED for (int i = 0; i < LANES; i++) {
            const float x = floats[v * LANES + i], level = iq4_levels[codes[v][i]];
            products += x * x * level * x;
            squares += x * x * level * level;
        }
    }
    return products / squares;
}

INLINE void quantise_iq4_nl(char *block, const float *floats, float guess) {
    vec steps[BLOCK_VECTORS];
    vec_i32 codes[BLOCK_VECTORS];
    scale_block(block, guess, floats, 127, steps);
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) codes[v] = nearest_level(steps[v]);
    store_nibbles(block + SCALE_BYTES, codes);
    if (guess != 0 && fits_f16(guess))
        store_block_scale(block, saturate_f16(fit_scale(floats, codes)));
}

#endif
