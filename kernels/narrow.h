/* From floats to every stored type, rounding to nearest. */
#ifndef LOWTRI_KERNELS_NARROW_H
#define LOWTRI_KERNELS_NARROW_H

#include <math.h>

#include "kernels/widen.h"

/* Drops the low `bits` bits of each lane, with ties to even. */
INLINE vec_u32 shift_to_nearest(vec_u32 x, int bits) {
    return (x + ((1U << (bits - 1)) - 1) + (x >> bits & 1)) >> bits;
}

INLINE vec_i32 is_nan(vec x) {
    return (vec_i32)vec_abs(x) > 0x7f800000;
}

INLINE vec_u16 to_bf16(vec x) {
    const vec_u32 bits = (vec_u32)x, quiet_nan = bits >> 16 | 0x40;
    return __builtin_convertvector(vec_select(is_nan(x), quiet_nan, shift_to_nearest(bits, 16)),
                                   vec_u16);
}

/* One code per lane, saturating at 448. */
INLINE vec_u32 to_fp8(vec x) {
    const vec size = vec_min(vec_splat(448), vec_abs(x));
    const vec_u32 normal = shift_to_nearest((vec_u32)size - ((127 - 7) << 23), 20);
    const vec_u32 subnormal = (vec_u32)(size + 0x1p14F) & 15; /* the ulp of 2^14 is 2^-9 */
    const vec_u32 magnitude = vec_select(size < 0x1p-6F, subnormal, normal) | (vec_u32)is_nan(x);
    return (magnitude & 0x7f) | ((vec_u32)x >> 24 & 0x80);
}

INLINE void store_elements(lowtri_type type, char *address, vec x) {
    if (type == LOWTRI_F32) {
        vec_store(address, x);
    } else if (type == LOWTRI_FP8) {
        const vec_u32 codes = to_fp8(x);
        for (int i = 0; i < LANES; i++) address[i] = (char)codes[i];
    } else {
        const vec_u16 halves = type == LOWTRI_F16 ? vec_to_f16(x) : to_bf16(x);
        memcpy(address, &halves, sizeof halves);
    }
}

/* The first element of the greatest size, or a NaN if there is one. */
INLINE float block_extreme(const float *floats) {
    float extreme = 0;
    for (int i = 0; i < QUANT_BLOCK; i++) {
        if (fabsf(floats[i]) > fabsf(extreme) || isnan(floats[i])) extreme = floats[i];
    }
    return extreme;
}

/* Scales and rounds as ggml's reference does, but saturates where its scale would overflow an f16.
 * A block with a NaN or infinity reads back as NaN. */
NOINLINE void quantise_block(lowtri_type type, char *block, const float *floats) {
    const float extreme = block_extreme(floats);
    float scale = type == LOWTRI_Q8_0 ? fabsf(extreme) / 127 : extreme / -8;
    if (isfinite(scale) && fabsf(scale) >= 65520) scale = copysignf(65504, scale);
    const float inverse = scale != 0 ? 1 / scale : 0;
    const uint16_t stored_scale = vec_to_f16(vec_splat(scale))[0];
    memcpy(block, &stored_scale, sizeof stored_scale);

    uint8_t *bytes = (uint8_t *)block + QUANT_SCALE_BYTES;
    memset(bytes, 0, (size_t)unit_bytes(type) - QUANT_SCALE_BYTES);
    for (int i = 0; i < QUANT_BLOCK; i++) {
        const float scaled = isfinite(scale) ? floats[i] * inverse : 0;
        const int half = QUANT_BLOCK / 2;
        if (type == LOWTRI_Q8_0)
            bytes[i] = (uint8_t)(int)roundf(fmaxf(-127, fminf(scaled, 127)));
        else
            bytes[i % half] |=
                (uint8_t)((int)fmaxf(0, fminf(scaled + 8.5F, 15)) << (i < half ? 0 : 4));
    }
}

INLINE void narrow_contiguous(lowtri_type type, char *row, const float *floats, int64_t width) {
    int64_t column = 0;
    if (is_quantised(type)) {
        for (; column < width; column += QUANT_BLOCK)
            quantise_block(type, row + bytes_in(type, column), floats + column);
        return;
    }
    for (; column + LANES <= width; column += LANES)
        store_elements(type, row + bytes_in(type, column), vec_load(floats + column));
    if (column < width) {
        vec bytes = vec_zero();
        store_elements(type, (char *)&bytes, vec_load(floats + column));
        vec_store_bytes(row + bytes_in(type, column), bytes, bytes_in(type, width - column));
    }
}

NOINLINE void narrow_row(char *row, const lowtri_tensor *tensor, const float *floats,
                         int64_t width) {
    char spare[LOWTRI_MAX_WIDTH * sizeof(float)];
    char *contiguous = has_contiguous_rows(tensor) ? row : spare;
    SPECIALISE_BY_TYPE(narrow_contiguous, tensor->type, contiguous, floats, width)
    if (contiguous == spare)
        restride(row, tensor->element_stride, spare, unit_bytes(tensor->type), tensor->type, width);
}

#endif
