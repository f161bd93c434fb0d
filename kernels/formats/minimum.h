/* Blocks whose codes count up from their least element, which follows the scale as another f16. */
#ifndef LOWTRI_KERNELS_FORMATS_MINIMUM_H
#define LOWTRI_KERNELS_FORMATS_MINIMUM_H

#include "kernels/formats/codes.h"

static const struct coding above_minimum = {.has_minimum = true};

/* Of finite elements. It is the first of its value, which settles the sign of a zero. */
INLINE float block_minimum(const float *floats) {
    vec negated = -vec_load(floats);
    UNROLLED for (int i = LANES; i < QUANT_BLOCK; i += LANES) negated =
        vec_max(-vec_load(floats + i), negated);
    const vec least = vec_splat(-vec_reduce_max(negated));
    uint32_t as_low = 0;
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) as_low |=
        vec_at_most(vec_load(floats + i), least) << i;
    return saturate_f16(floats[__builtin_ctz(as_low)]);
}

INLINE float scale_above_minimum(const float *floats, int count) {
    if (isnan(block_size(floats))) return NAN;
    vec most = vec_load(floats);
    UNROLLED for (int i = LANES; i < QUANT_BLOCK; i += LANES) most =
        vec_max(vec_load(floats + i), most);
    const float span = vec_reduce_max(most) - block_minimum(floats);
    return span > 0 ? span / (float)(count - 1) : 0;
}

/* Stores the scale and the minimum. */
INLINE void round_above_minimum(vec_i32 codes[BLOCK_VECTORS], char *block, const float *floats,
                                float scale, int count) {
    const float minimum = isnan(scale) ? scale : block_minimum(floats);
    store_block_scale(block + SCALE_BYTES, minimum);
    float above[QUANT_BLOCK];
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES)
        vec_store(above + i, vec_max(vec_zero(), vec_load(floats + i) - minimum));
    round_to_codes(codes, block, above, scale, count, 0);
}

#endif
