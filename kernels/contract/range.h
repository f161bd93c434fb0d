/* Whole numbers, and ranges of them. */
#ifndef LOWTRI_KERNELS_CONTRACT_RANGE_H
#define LOWTRI_KERNELS_CONTRACT_RANGE_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/contract/inline.h"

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

/* Widens a range to multiples of `grain`, which is a power of two. */
INLINE struct range round_out(struct range range, int grain) {
    return (struct range){range.begin & -grain, (range.end + grain - 1) & -grain};
}

#endif
