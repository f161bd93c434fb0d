/* A tensor as Reshape, Transpose and Expand would leave it, without moving its elements.
 *
 * The spans are nested loops that visit the elements in the view's order. They need not end where
 * the axes do, so a reshape changes only the shape, and heads that were merged into the batch can
 * be taken out again. */
#pragma once

#include "host/run.h"

/* Each has an extent of at least two, and their product fits an int64_t. */
enum { MAX_SPANS = 63 };

struct shape {
    int rank;
    int64_t extents[MAX_RANK];
};

struct span {
    int64_t extent, stride; /* in bytes */
};

struct view {
    const char *data;
    int64_t element_bytes;
    struct shape shape;
    int span_count; /* none if there is one element, or none */
    struct span spans[MAX_SPANS];
};

/* UNKNOWN if it overflows. */
int64_t element_count(const struct shape *shape);
/* NumPy's rule. False if the two do not fit. */
bool broadcast_shape(struct shape *shape, const struct shape *other);
struct shape permuted_shape(const struct shape *shape, const int64_t *order);

void view_contiguous(struct view *view, const void *data, int64_t element_bytes,
                     const struct shape *shape);

/* These return false, and leave the view's meaning as it was, if the spans cannot be cut at its
 * axes. They succeed on a contiguous view. */
bool transpose_view(struct view *view, const int64_t *order);
bool expand_view(struct view *view, const struct shape *shape);
/* One stride for each of the last `rank` axes: zero where the view has one element, or no axis. */
bool view_strides(struct view *view, int rank, int64_t *strides);

/* How many times in a row the view repeats each entry of an axis, and the view without that. */
int64_t count_repeats(struct view *view, int axis);
void drop_repeats(struct view *view, int axis);

/* Writes the elements out in order, and makes the view one of that copy. */
void copy_view(struct run *run, struct view *view, void *destination);
