/* From every stored type to floats. */
#ifndef LOWTRI_KERNELS_WIDEN_H
#define LOWTRI_KERNELS_WIDEN_H

#include "vec.h"

enum { BLOCK_VECTORS = QUANT_BLOCK / LANES };

/* Calls function(type, ...) with the type as a constant, so that each gets code of its own. */
#define SPECIALISE_BY_TYPE(function, type, ...)                  \
    switch (type) {                                              \
    case LOWTRI_F16: function(LOWTRI_F16, __VA_ARGS__); break;   \
    case LOWTRI_BF16: function(LOWTRI_BF16, __VA_ARGS__); break; \
    case LOWTRI_Q8_0: function(LOWTRI_Q8_0, __VA_ARGS__); break; \
    case LOWTRI_Q4_0: function(LOWTRI_Q4_0, __VA_ARGS__); break; \
    case LOWTRI_FP8: function(LOWTRI_FP8, __VA_ARGS__); break;   \
    default: function(LOWTRI_F32, __VA_ARGS__); break;           \
    }

/* Shifted into an f16, an e4m3 number is 2^8 too small, subnormals included. Only NaN, whose
 * magnitude is all ones, carries into the top bit of the exponent. */
INLINE vec load_fp8(const char *address) {
    const vec_u16 shifted = vec_load_i8_as_u16(address) << 7;
    const vec_u16 magnitude = shifted & 0x3f80;
    return vec_from_f16((shifted & 0xbf80) | ((magnitude + 0x80) & 0x4000)) * 0x1p8F;
}

INLINE vec load_elements(lowtri_type type, const char *address) {
    switch (type) {
    case LOWTRI_F16: return vec_from_f16(vec_load_u16(address));
    case LOWTRI_BF16: return (vec)(vec_widen_u16(vec_load_u16(address)) << 16);
    case LOWTRI_FP8: return load_fp8(address);
    default: return vec_load(address);
    }
}

INLINE vec load_block_scale(const char *block) {
    uint16_t scale = 0;
    memcpy(&scale, block, sizeof scale);
    return vec_from_f16((vec_u16){0} + scale);
}

/* q4_0 keeps the first half of a block in the low nibbles, offset by 8. */
INLINE vec load_block_integers(lowtri_type type, const char *block, int64_t first) {
    const char *bytes = block + QUANT_SCALE_BYTES;
    const int half = QUANT_BLOCK / 2;
    const vec_i32 integers =
        type == LOWTRI_Q8_0
            ? vec_load_i8(bytes + first)
            : (vec_load_i8(bytes + first % half) >> (first < half ? 0 : 4) & 15) - 8;
    return __builtin_convertvector(integers, vec);
}

/* `count` vectors of a contiguous row, from a `column` that is a multiple of their length. */
INLINE void load_vectors(lowtri_type type, const char *row, int64_t column, int count, vec *out) {
    const char *start = row + bytes_in(type, column);
    const int64_t within_block = count >= BLOCK_VECTORS ? 0 : column & (QUANT_BLOCK - 1);
    UNROLLED for (int i = 0; i < count; i++) {
        const char *address = start + bytes_in(type, i * LANES);
        out[i] = is_quantised(type)
                     ? load_block_integers(type, address, within_block + i * LANES % QUANT_BLOCK) *
                           load_block_scale(address)
                     : load_elements(type, address);
    }
}

/* The last few elements of a row, then zeros. Quantised rows have no such tail. */
INLINE vec load_tail(lowtri_type type, const char *row, int64_t column, int64_t width) {
    const vec bytes = vec_load_bytes(row + bytes_in(type, column), bytes_in(type, width - column));
    return load_elements(type, (const char *)&bytes);
}

INLINE bool has_tail(lowtri_type type, int64_t column, int64_t width) {
    return !is_quantised(type) && column < width;
}

/* How many vectors to load at a time, so that a block's scale is converted once. */
INLINE int vectors_per_load(lowtri_type type) {
    return is_quantised(type) ? BLOCK_VECTORS : 1;
}

/* Goes on `count` vectors at a time while they fit, and returns the column reached. */
INLINE int64_t widen_steps(lowtri_type type, int count, float *floats, const char *row,
                           int64_t column, int64_t width) {
    for (; column + count * LANES <= width; column += count * LANES) {
        vec loaded[QUANT_BLOCK / 4];
        load_vectors(type, row, column, count, loaded);
        UNROLLED for (int i = 0; i < count; i++) vec_store(floats + column + i * LANES, loaded[i]);
    }
    return column;
}

INLINE void widen_contiguous(lowtri_type type, float *floats, const char *row, int64_t width) {
    const int count = vectors_per_load(type);
    int64_t column = widen_steps(type, count < 4 ? 4 : count, floats, row, 0, width);
    column = widen_steps(type, count, floats, row, column, width);
    if (has_tail(type, column, width))
        vec_store(floats + column, load_tail(type, row, column, width));
}

INLINE void copy_units(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                       int64_t count, size_t bytes) {
    for (int64_t unit = 0; unit < count; unit++)
        memcpy(to + unit * to_stride, from + unit * from_stride, bytes);
}

/* Copies `width` elements between rows of one type with different element strides. */
NOINLINE void restride(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                       lowtri_type type, int64_t width) {
    const size_t bytes = (size_t)unit_bytes(type);
    switch (bytes) {
    case 1: copy_units(to, to_stride, from, from_stride, width, 1); break;
    case 2: copy_units(to, to_stride, from, from_stride, width, 2); break;
    case 4: copy_units(to, to_stride, from, from_stride, width, 4); break;
    default: copy_units(to, to_stride, from, from_stride, units_in(type, width), bytes); break;
    }
}

/* The row itself if it is contiguous, else a contiguous copy of it in `spare`. */
INLINE const char *contiguous_row(const lowtri_tensor *tensor, const char *row, int64_t width,
                                  char *spare) {
    if (has_contiguous_rows(tensor)) return row;
    restride(spare, unit_bytes(tensor->type), row, tensor->element_stride, tensor->type, width);
    return spare;
}

/* Fills the last vector with zeros. */
NOINLINE void widen_row(float *floats, const lowtri_tensor *tensor, const char *row,
                        int64_t width) {
    char spare[LOWTRI_MAX_WIDTH * sizeof(float)];
    row = contiguous_row(tensor, row, width, spare);
    SPECIALISE_BY_TYPE(widen_contiguous, tensor->type, floats, row, width)
}

#endif
