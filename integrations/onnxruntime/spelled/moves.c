#include "spelled/moves.h"

#include <string.h>

static bool reshape(struct shape *shape, struct shape target, bool allows_zero) {
    int inferred = ABSENT;
    for (int axis = 0; axis < target.rank; axis++) {
        int64_t *extent = &target.extents[axis];
        if (*extent == 0 && !allows_zero) {
            if (axis >= shape->rank) return false;
            *extent = shape->extents[axis];
        } else if (*extent < 0) {
            if (*extent != -1 || inferred != ABSENT) return false;
            inferred = axis;
            *extent = 1;
        }
    }
    const int64_t count = element_count(shape), others = element_count(&target);
    if (inferred != ABSENT && others > 0) target.extents[inferred] = count / others;
    if (inferred != ABSENT && others == 0) {
        /* The runtime infers an empty tensor's extent from its other axes. */
        int64_t filled = 1, divisor = 1;
        for (int axis = 0; axis < shape->rank; axis++) filled *= max64(shape->extents[axis], 1);
        for (int axis = 0; axis < target.rank; axis++) divisor *= max64(target.extents[axis], 1);
        target.extents[inferred] = filled / max64(divisor, 1);
    }
    *shape = target;
    return element_count(shape) == count;
}

static bool move_shape(struct run *run, const struct tensor *inputs, const struct move *move,
                       struct shape *shape) {
    if (move->kind == TRANSPOSE) {
        if (move->rank != shape->rank)
            return fail(run, "a Transpose of %d axes is given %d", move->rank, shape->rank);
        *shape = permuted_shape(shape, move->order);
        return true;
    }
    const struct tensor *list = &inputs[move->shape_input];
    if (list->rank != 1 || list->count > MAX_RANK)
        return fail(run, "a target shape is not a list of at most %d extents", MAX_RANK);
    struct shape target = {.rank = (int)list->count};
    memcpy(target.extents, list->data, target.rank * sizeof *target.extents);
    if (move->kind == EXPAND)
        return broadcast_shape(shape, &target) ||
               fail(run, "an Expand's input does not fit its shape");
    return reshape(shape, target, move->allows_zero) ||
           fail(run, "a Reshape's input does not fit its shape");
}

bool make_contiguous(struct run *run, struct view *view) {
    void *copy = make_scratch(run, element_count(&view->shape), view->element_bytes);
    if (copy) copy_view(run, view, copy);
    return copy != NULL;
}

static bool move_in_place(struct view *view, const struct move *move, const struct shape *after) {
    if (move->kind == TRANSPOSE) return transpose_view(view, move->order);
    if (move->kind == EXPAND) return expand_view(view, after);
    view->shape = *after;
    return true;
}

static bool move_view(struct run *run, const struct tensor *inputs, const struct moves *moves,
                      struct view *view) {
    for (const struct move *move = moves->list; move < moves->list + moves->count; move++) {
        struct shape after = view->shape;
        if (!move_shape(run, inputs, move, &after)) return false;
        if (move_in_place(view, move, &after)) continue;
        if (!make_contiguous(run, view)) return false;
        move_in_place(view, move, &after);
    }
    return true;
}

bool view_operand(struct run *run, const struct tensor *inputs, const struct operand *operand,
                  struct view *view) {
    const struct tensor *input = &inputs[operand->input];
    struct shape shape = {.rank = input->rank};
    for (int axis = 0; axis < shape.rank; axis++) shape.extents[axis] = input->shape[axis];
    view_contiguous(view, input->data, bytes_of(input->type), &shape);
    return move_view(run, inputs, &operand->moves, view);
}

/* An output is only reshaped and transposed. */
static bool undo_move(struct view *view, const struct move *move, const struct shape *before) {
    struct move inverse = *move;
    for (int axis = 0; axis < move->rank; axis++) inverse.order[move->order[axis]] = axis;
    return move_in_place(view, &inverse, before);
}

bool begin_output(struct run *run, const struct tensor *inputs, const struct moves *moves,
                  const struct shape *shape, struct output *output) {
    struct shape shapes[MAX_MOVES + 1] = {*shape};
    for (int i = 0; i < moves->count; i++) {
        shapes[i + 1] = shapes[i];
        if (!move_shape(run, inputs, &moves->list[i], &shapes[i + 1])) return false;
    }
    const struct shape *last = &shapes[moves->count];
    output->data = make_result(run, 0, LOWTRI_F32, last->rank, last->extents);
    if (!output->data) return false;

    view_contiguous(&output->view, output->data, sizeof(float), last);
    int left = moves->count;
    while (left > 0 && undo_move(&output->view, &moves->list[left - 1], &shapes[left - 1])) left--;
    int64_t strides[MAX_RANK];
    if (left == 0 && view_strides(&output->view, shape->rank, strides)) return true;

    void *scratch = make_scratch(run, element_count(shape), sizeof(float));
    view_contiguous(&output->view, scratch, sizeof(float), shape);
    return scratch != NULL;
}

bool finish_output(struct run *run, const struct tensor *inputs, const struct moves *moves,
                   struct output *output) {
    if (output->view.data == output->data) return true;
    if (!move_view(run, inputs, moves, &output->view)) return false;
    copy_view(run, &output->view, output->data);
    return true;
}
