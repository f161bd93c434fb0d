/* Loading and storing any format. Each NAME.h defines:
 *
 *   load_NAME(address, first)           LANES floats, from element `first` on of the unit there
 *   store_NAME(address, floats)         for single elements: LANES of them, rounded to nearest
 *   scale_NAME(floats)                  for blocks: the scale of one
 *   quantise_NAME(block, floats, scale) and storing it
 *   load_int8_NAME(block, first)        with the int8 trait: 2 * LANES signed bytes
 *   load_whole_NAME(block, first)       and LANES of them as floats */
#ifndef LOWTRI_KERNELS_FORMATS_FORMATS_H
#define LOWTRI_KERNELS_FORMATS_FORMATS_H

#include "kernels/contract/range.h"
#include "kernels/formats/blocks.h"
#include "kernels/formats/headers.h"
#include "partial.h"

/* Calls function(type, ...) with the type as a constant, so that each gets code of its own. */
#define SPECIALISE_BY_TYPE(function, type, ...)                    \
    do {                                                           \
        switch ((lowtri_type)(type)) {                             \
            FOR_EACH_FORMAT(CALL_WITH_TYPE, function, __VA_ARGS__) \
        case LOWTRI_BOOL: break;                                   \
        }                                                          \
    } while (0)
/* The same for the formats that `list` names. */
#define SPECIALISE_AMONG(list, function, type, ...)                      \
    do {                                                                 \
        switch ((lowtri_type)(type)) {                                   \
            list(CALL_WITH_TYPE, function, __VA_ARGS__) default : break; \
        }                                                                \
    } while (0)
#define SPECIALISE_BY_INT8_TYPE(...) SPECIALISE_AMONG(FOR_EACH_INT8_FORMAT, __VA_ARGS__)
#define CALL_WITH_TYPE(name, type, function, ...) \
    case type: function(type, __VA_ARGS__); break;

/* A case that calls the format's own function, whose name starts with `prefix`. */
#define CALL_BY_NAME(name, type, prefix, ...) \
    case type: prefix##name(__VA_ARGS__); break;

INLINE vec load_vector(lowtri_type type, const char *address, int64_t first) {
    switch (type) {
        FOR_EACH_FORMAT(CALL_BY_NAME, return load_, address, first)
    case LOWTRI_BOOL: break;
    }
    return vec_zero();
}

INLINE vec load_whole(lowtri_type type, const char *block, int64_t first) {
    switch (type) {
        FOR_EACH_INT8_FORMAT(CALL_BY_NAME, return load_whole_, block, first)
    default: return vec_zero();
    }
}

INLINE vec_i8 load_int8(lowtri_type type, const char *block, int first) {
    switch (type) {
        FOR_EACH_INT8_FORMAT(CALL_BY_NAME, return load_int8_, block, first)
    default: return (vec_i8){0};
    }
}

/* Loads go this many vectors at a time, to share a scale. */
INLINE int step_vectors(lowtri_type type) {
    return is_quantised(type) ? BLOCK_VECTORS : 1;
}

INLINE void store_vector(lowtri_type type, char *address, const float *floats) {
    switch (type) {
        FOR_EACH_ELEMENT_FORMAT(CALL_BY_NAME, store_, address, floats)
    default: break;
    }
}

/* All the scales come first, since each takes longer to arrive than a CPU looks ahead. */
INLINE void store_blocks(lowtri_type type, char *row, const float *floats, int64_t count) {
    float scales[MOST_BLOCKS];
    for (int64_t i = 0; i < count; i++) {
        switch (type) {
            FOR_EACH_BLOCK_FORMAT(CALL_BY_NAME, scales[i] = scale_, floats + i * QUANT_BLOCK)
        default: return;
        }
    }
    for (int64_t i = 0; i < count; i++, row += unit_bytes(type), floats += QUANT_BLOCK) {
        switch (type) {
            FOR_EACH_BLOCK_FORMAT(CALL_BY_NAME, quantise_, row, floats, scales[i])
        default: return;
        }
    }
}

/* `count` vectors of a contiguous row, from a `column` that is a multiple of their length. */
INLINE void load_vectors(lowtri_type type, const char *row, int64_t column, int count, vec *out) {
    const char *start = row + bytes_in(type, column);
    const int64_t within_block = count >= BLOCK_VECTORS ? 0 : column & (QUANT_BLOCK - 1);
    UNROLLED for (int i = 0; i < count; i++) {
        out[i] = load_vector(type, start + bytes_in(type, i * LANES),
                             is_quantised(type) ? within_block + i * LANES % QUANT_BLOCK : 0);
    }
}

/* A row of blocks always ends with a whole vector. */
INLINE bool has_tail(lowtri_type type, int64_t column, int64_t width) {
    return !is_quantised(type) && column < width;
}

/* Where the vector that holds a row's tail starts. It ends with the row if it can, since on most
 * tiers a whole vector loads much faster than a part of one. */
INLINE int64_t tail_column(int64_t width) {
    return max64(width - LANES, 0);
}

/* A vector of the elements from `column` on. If it holds the tail, it has zeros for the others. */
INLINE vec load_rest(lowtri_type type, const char *row, int64_t column, int64_t width) {
    if (__builtin_expect(width < LANES, false)) {
        const vec bytes = vec_load_bytes(row, bytes_in(type, width));
        return load_vector(type, (const char *)&bytes, 0);
    }
    const int64_t first = min64(column, width - LANES);
    const vec_i32 is_new = (vec_i32)vec_lane_numbers() >= (int32_t)(column - first);
    return (vec)((vec_i32)load_vector(type, row, first) & is_new);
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

/* Fills the last vector with zeros. */
INLINE void widen_contiguous(lowtri_type type, float *floats, const char *row, int64_t width) {
    const int count = step_vectors(type);
    int64_t column = widen_steps(type, count < 4 ? 4 : count, floats, row, 0, width);
    column = widen_steps(type, count, floats, row, column, width);
    if (!has_tail(type, column, width)) return;
    vec_store(floats + column, vec_zero());
    vec_store(floats + tail_column(width), width < LANES ? load_rest(type, row, 0, width)
                                                         : load_vector(type, row, width - LANES));
}

#endif
