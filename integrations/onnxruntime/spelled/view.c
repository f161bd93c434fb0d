#include "spelled/view.h"

#include <string.h>

int64_t element_count(const struct shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(count, shape->extents[axis], &count)) return UNKNOWN;
    return count;
}

static int64_t extent_from_end(const struct shape *shape, int back) {
    return back <= shape->rank ? shape->extents[shape->rank - back] : 1;
}

bool broadcast_shape(struct shape *shape, const struct shape *other) {
    struct shape both = {.rank = (int)max64(shape->rank, other->rank)};
    for (int back = 1; back <= both.rank; back++) {
        const int64_t a = extent_from_end(shape, back), b = extent_from_end(other, back);
        if (a < 0 || b < 0 || (a != b && a != 1 && b != 1)) return false;
        both.extents[both.rank - back] = a == 1 ? b : a;
    }
    *shape = both;
    return element_count(shape) != UNKNOWN;
}

struct shape permuted_shape(const struct shape *shape, const int64_t *order) {
    struct shape permuted = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        permuted.extents[axis] = shape->extents[order[axis]];
    return permuted;
}

void view_contiguous(struct view *view, const void *data, int64_t element_bytes,
                     const struct shape *shape) {
    view->data = data;
    view->element_bytes = element_bytes;
    view->shape = *shape;
    view->spans[0] = (struct span){element_count(shape), element_bytes};
    view->span_count = view->spans[0].extent > 1;
}

static void merge_spans(struct view *view) {
    int count = 0;
    for (int i = 0; i < view->span_count; i++) {
        struct span span = view->spans[i];
        if (count > 0 && view->spans[count - 1].stride == span.extent * span.stride)
            span.extent *= view->spans[--count].extent;
        view->spans[count++] = span;
    }
    view->span_count = count;
}

/* A view's spans, cut so that axis a has those from starts[a] to starts[a + 1]. */
struct axes {
    int starts[MAX_RANK + 1];
    struct span spans[MAX_SPANS];
};

static bool cut_at_axes(struct view *view, struct axes *axes) {
    merge_spans(view);
    memset(axes->starts, 0, sizeof axes->starts);
    struct span rest = {1, 0};
    for (int axis = 0, next = 0, count = 0; view->span_count && axis < view->shape.rank; axis++) {
        for (int64_t wanted = view->shape.extents[axis]; wanted > 1;) {
            if (rest.extent == 1) rest = view->spans[next++];
            const int64_t taken = min64(wanted, rest.extent);
            if (wanted % taken || rest.extent % taken) return false;
            wanted /= taken;
            rest.extent /= taken;
            axes->spans[count++] = (struct span){taken, rest.extent * rest.stride};
        }
        axes->starts[axis + 1] = count;
    }
    return true;
}

static void append_axis(struct view *view, const struct axes *axes, int64_t axis) {
    for (int i = axes->starts[axis]; i < axes->starts[axis + 1]; i++)
        view->spans[view->span_count++] = axes->spans[i];
}

bool transpose_view(struct view *view, const int64_t *order) {
    struct axes axes;
    if (!cut_at_axes(view, &axes)) return false;
    view->shape = permuted_shape(&view->shape, order);
    view->span_count = 0;
    for (int axis = 0; axis < view->shape.rank; axis++) append_axis(view, &axes, order[axis]);
    return true;
}

bool expand_view(struct view *view, const struct shape *shape) {
    struct axes axes;
    if (!cut_at_axes(view, &axes)) return false;
    view->span_count = 0;
    for (int back = element_count(shape) > 0 ? shape->rank : 0; back > 0; back--) {
        const int64_t extent = extent_from_end(shape, back);
        if (extent != extent_from_end(&view->shape, back))
            view->spans[view->span_count++] = (struct span){extent, 0};
        else if (extent > 1)
            append_axis(view, &axes, view->shape.rank - back);
    }
    view->shape = *shape;
    return true;
}

bool view_strides(struct view *view, int rank, int64_t *strides) {
    struct axes axes;
    if (!cut_at_axes(view, &axes)) return false;
    for (int i = 0, axis = view->shape.rank - rank; i < rank; i++, axis++) {
        const int span_count = axis < 0 ? 0 : axes.starts[axis + 1] - axes.starts[axis];
        if (span_count > 1) return false;
        strides[i] = span_count ? axes.spans[axes.starts[axis]].stride : 0;
    }
    return true;
}

int64_t count_repeats(struct view *view, int axis) {
    struct axes axes;
    if (!cut_at_axes(view, &axes) || axes.starts[axis] == axes.starts[axis + 1]) return 1;
    const struct span innermost = axes.spans[axes.starts[axis + 1] - 1];
    return innermost.stride == 0 ? innermost.extent : 1;
}

void drop_repeats(struct view *view, int axis) {
    struct axes axes;
    if (count_repeats(view, axis) == 1 || !cut_at_axes(view, &axes)) return;
    const int repeating = axes.starts[axis + 1] - 1;
    view->shape.extents[axis] /= axes.spans[repeating].extent;
    view->span_count = 0;
    for (int i = 0; i < axes.starts[view->shape.rank]; i++)
        if (i != repeating) view->spans[view->span_count++] = axes.spans[i];
}

/* A line is one pass over the innermost span. */
struct copy {
    const struct view *view;
    struct span line;
    char *destination;
};

static void copy_lines(void *work, int64_t begin, int64_t end) {
    const struct copy *copy = work;
    const struct view *view = copy->view;
    const struct span line = copy->line;
    for (int64_t index = begin; index < end; index++) {
        const char *from = view->data;
        char *to = copy->destination + index * line.extent * view->element_bytes;
        for (int64_t i = view->span_count - 2, rest = index; i >= 0; i--) {
            from += rest % view->spans[i].extent * view->spans[i].stride;
            rest /= view->spans[i].extent;
        }
        if (line.stride == view->element_bytes)
            memcpy(to, from, line.extent * line.stride);
        else if (view->element_bytes == 1)
            for (int64_t i = 0; i < line.extent; i++) to[i] = from[i * line.stride];
        else
            for (int64_t i = 0; i < line.extent; i++)
                memcpy(to + i * sizeof(float), from + i * line.stride, sizeof(float));
    }
}

void copy_view(struct run *run, struct view *view, void *destination) {
    merge_spans(view);
    const struct span line =
        view->span_count ? view->spans[view->span_count - 1] : (struct span){1, 0};
    struct copy copy = {view, line, destination};
    run_ranges(run, element_count(&view->shape) / line.extent, line.extent, copy_lines, &copy);
    view_contiguous(view, destination, view->element_bytes, &view->shape);
}
