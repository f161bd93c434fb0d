/* Small arithmetic, and the sizes of the stored types. */
#ifndef LOWTRI_KERNELS_BASICS_H
#define LOWTRI_KERNELS_BASICS_H

#include <stdbool.h>
#include <string.h>

#include "lowtri.h"

/* Called with constant arguments, these functions specialise as templates would. A sanitizer
 * would take minutes to instrument every copy, so its builds keep one. */
#ifdef LOWTRI_UNSPECIALISED
#define INLINE static inline __attribute__((unused))
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* given a count, it would unroll before inlining has made the bounds constant */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#endif
#define NOINLINE static __attribute__((noinline, unused))

enum {
    CACHE_LINE = 64,
    QUANT_BLOCK = 32, /* elements in a q8_0 or q4_0 block, which starts with an f16 scale */
    QUANT_SCALE_BYTES = 2,
};

INLINE int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

INLINE int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

INLINE int64_t clamp64(int64_t x, int64_t low, int64_t high) {
    return min64(max64(x, low), high);
}

/* These three take x >= 0. */
INLINE int64_t divide_up(int64_t x, int64_t step) {
    return (x + step - 1) / step;
}

INLINE int64_t round_up(int64_t x, int64_t step) {
    return divide_up(x, step) * step;
}

INLINE int64_t round_down(int64_t x, int64_t step) {
    return x / step * step;
}

enum product_kind { SCORES /* QK */, VALUES /* PV */ };

/* From `begin` up to, but not including, `end`. */
struct range {
    int64_t begin, end;
};

INLINE bool is_empty(struct range range) {
    return range.begin >= range.end;
}

INLINE int64_t length(struct range range) {
    return range.end - range.begin;
}

INLINE struct range intersection(struct range a, struct range b) {
    return (struct range){max64(a.begin, b.begin), min64(a.end, b.end)};
}

/* The least range that holds both. */
INLINE struct range hull(struct range a, struct range b) {
    if (is_empty(a)) return b;
    if (is_empty(b)) return a;
    return (struct range){min64(a.begin, b.begin), max64(a.end, b.end)};
}

INLINE bool contains(struct range outer, struct range inner) {
    return outer.begin <= inner.begin && inner.end <= outer.end;
}

INLINE bool is_quantised(lowtri_type type) {
    return type == LOWTRI_Q8_0 || type == LOWTRI_Q4_0;
}

/* A unit is what `element_stride` steps over: a block of a quantised type, else one element. */
INLINE int64_t unit_bytes(lowtri_type type) {
    switch (type) {
    case LOWTRI_F32: return 4;
    case LOWTRI_F16:
    case LOWTRI_BF16: return 2;
    case LOWTRI_Q8_0: return QUANT_SCALE_BYTES + QUANT_BLOCK;
    case LOWTRI_Q4_0: return QUANT_SCALE_BYTES + QUANT_BLOCK / 2;
    default: return 1;
    }
}

INLINE int64_t units_in(lowtri_type type, int64_t elements) {
    return is_quantised(type) ? (int64_t)((uint64_t)elements / QUANT_BLOCK) : elements;
}

INLINE int64_t bytes_in(lowtri_type type, int64_t elements) {
    return units_in(type, elements) * unit_bytes(type);
}

/* `tensor` has explicit strides, as every tensor has after validation. */
INLINE char *row_address(const lowtri_tensor *tensor, int64_t batch, int64_t head, int64_t token) {
    return (char *)tensor->data + (batch * tensor->batch_stride + head * tensor->head_stride +
                                   token * tensor->token_stride);
}

INLINE bool has_contiguous_rows(const lowtri_tensor *tensor) {
    return tensor->element_stride == unit_bytes(tensor->type);
}

INLINE void *align_to_line(void *memory) {
    return (char *)memory + -(uintptr_t)memory % CACHE_LINE;
}

/* Hands out cache-line-aligned pieces of one buffer. With no buffer, it only measures. */
struct arena {
    char *memory;
    size_t used;
};

INLINE void *arena_take(struct arena *arena, size_t bytes) {
    const size_t start = arena->used;
    arena->used += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return arena->memory ? arena->memory + start : NULL;
}

#endif
