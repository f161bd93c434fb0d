/* What ggml's formats share: a block of QUANT_BLOCK elements that starts with an f16 scale. They
 * are scaled and rounded as ggml's reference does it. */
#ifndef LOWTRI_KERNELS_FORMATS_BLOCKS_H
#define LOWTRI_KERNELS_FORMATS_BLOCKS_H

#include <math.h>

#include "kernels/contract/formats.h"
#include "kernels/formats/lookup_tables.h"
#include "vec.h"

enum {
    SCALE_BYTES = 2,
    BLOCK_VECTORS = QUANT_BLOCK / LANES,
    MOST_BLOCKS = LOWTRI_MAX_WIDTH / QUANT_BLOCK
};

INLINE int64_t blocks_in(int64_t width) {
    return units_in(LOWTRI_Q8_0, width);
}

INLINE vec load_block_scale(const char *block) {
    uint16_t scale = 0;
    memcpy(&scale, block, sizeof scale);
    return vec_splat(lowtri_scale_table.floats[scale]);
}

INLINE void store_block_scale(char *block, float scale) {
    const uint16_t stored = vec_to_f16(vec_splat(scale))[0];
    memcpy(block, &stored, sizeof stored);
}

INLINE bool fits_f16(float x) {
    return fabsf(x) < 65520;
}

INLINE float saturate_f16(float x) {
    return fits_f16(x) || isnan(x) ? x : copysignf(65504, x);
}

/* Volatile keeps gcc from merging neighbouring copies, which takes more instructions. */
INLINE void copy_scale(volatile uint16_t *copy, const char *block) {
    uint16_t scale = 0;
    memcpy(&scale, block, sizeof scale);
    *copy = scale;
}

/* The greatest size in a block, or NaN if any element is not finite. */
INLINE float block_size(const float *floats) {
    vec sizes = vec_abs(vec_load(floats)), poison = vec_load(floats) * 0;
    UNROLLED for (int i = LANES; i < QUANT_BLOCK; i += LANES) {
        sizes = vec_max(vec_abs(vec_load(floats + i)), sizes);
        poison = vec_fma(vec_load(floats + i), vec_zero(), poison);
    }
    return vec_at_most(poison, vec_zero()) == (1U << LANES) - 1 ? vec_reduce_max(sizes) : NAN;
}

/* Stores a finite `scale`, and gives the floats in multiples of it. If it would round to infinity
 * it saturates, and so do they, at `limit`. With a NaN, the whole block reads back as NaN. */
INLINE void scale_block(char *block, float scale, const float *floats, float limit,
                        vec steps[BLOCK_VECTORS]) {
    const bool is_usual = fits_f16(scale);
    scale = saturate_f16(scale);
    store_block_scale(block, scale);

    const float inverse = scale != 0 ? 1 / scale : 0;
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) steps[v] =
        vec_load(floats + v * LANES) * inverse;
    if (__builtin_expect(is_usual, true)) return;
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
        steps[v] = isnan(scale) ? vec_zero()
                                : vec_min(vec_splat(limit), vec_max(vec_splat(-limit), steps[v]));
    }
}

#endif
