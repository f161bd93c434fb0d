/* What ggml's formats share: a block of QUANT_BLOCK elements that starts with an f16 scale. They
 * are scaled and rounded as ggml's reference does it. */
#ifndef LOWTRI_KERNELS_FORMATS_BLOCKS_H
#define LOWTRI_KERNELS_FORMATS_BLOCKS_H

#include <math.h>

#include "kernels/contract/formats.h"
#include "vec.h"

#if HAS_INT8_DOT
#include "int8_dot.h"
#endif

enum { SCALE_BYTES = 2 };

INLINE vec load_block_scale(const char *block) {
    uint16_t scale = 0;
    memcpy(&scale, block, sizeof scale);
    return vec_from_f16((vec_u16){0} + scale);
}

/* The first element of the greatest size, or a NaN if there is one. */
INLINE float block_extreme(const float *floats) {
    float extreme = 0;
    for (int i = 0; i < QUANT_BLOCK; i++) {
        if (fabsf(floats[i]) > fabsf(extreme) || isnan(floats[i])) extreme = floats[i];
    }
    return extreme;
}

/* Stores `scale`, and gives the floats in multiples of it, from `lowest` to `highest`. A finite
 * scale that would round to infinity saturates. With any other, the block reads back as NaN. */
INLINE void scale_block(char *block, float scale, const float *floats, float lowest, float highest,
                        float *steps) {
    if (isfinite(scale) && fabsf(scale) >= 65520) scale = copysignf(65504, scale);
    const uint16_t stored = vec_to_f16(vec_splat(scale))[0];
    memcpy(block, &stored, sizeof stored);

    const float inverse = scale != 0 ? 1 / scale : 0;
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) {
        const vec scaled = isfinite(scale) ? vec_load(floats + i) * inverse : vec_zero();
        vec_store(steps + i, vec_min(vec_splat(highest), vec_max(vec_splat(lowest), scaled)));
    }
}

#endif
