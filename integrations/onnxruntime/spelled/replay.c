/* Runs a pattern, with all the broadcasting that MatMul, Add and Where allow. Counted from the end,
 * the axes are the elements, the tokens, the heads and the batch. Any others are a loop. */
#include "spelled/moves.h"

enum { Q, K, V, OUT, FIRST_TERM, MAX_OPERANDS = FIRST_TERM + MAX_TERMS };
enum { ELEMENTS = MAX_RANK - 1, TOKENS = MAX_RANK - 2, HEADS = MAX_RANK - 3, BATCH = MAX_RANK - 4 };

/* Of an axis of the above. */
static int64_t extent(const struct shape *shape, int axis) {
    const int own = axis - (MAX_RANK - shape->rank);
    return own < 0 ? 1 : shape->extents[own];
}

static struct shape with_matrix(struct shape shape, int64_t rows, int64_t columns) {
    shape.extents[shape.rank - 2] = rows;
    shape.extents[shape.rank - 1] = columns;
    return shape;
}

/* The shape of a MatMul's result. */
static bool multiply_shapes(struct run *run, const struct shape *a, const struct shape *b,
                            struct shape *product) {
    if (a->rank < 2 || b->rank < 2) return fail(run, "an operand has fewer than two axes");
    if (extent(a, ELEMENTS) != extent(b, TOKENS))
        return fail(run, "a MatMul has %lld columns on the left and %lld rows on the right",
                    (long long)extent(a, ELEMENTS), (long long)extent(b, TOKENS));
    const struct shape right = with_matrix(*b, 1, extent(b, ELEMENTS));
    *product = with_matrix(*a, extent(a, TOKENS), 1);
    return broadcast_shape(product, &right) || fail(run, "a MatMul's operands do not broadcast");
}

/* Exporters write grouped queries as an Expand of K's and V's heads. Returns the group's size. */
static int64_t take_out_groups(struct view *k, struct view *v, int64_t heads) {
    if (extent(&k->shape, HEADS) == 1 && extent(&v->shape, HEADS) == 1) return max64(heads, 1);
    if (extent(&k->shape, HEADS) != heads || extent(&v->shape, HEADS) != heads) return 1;
    const int64_t group = count_repeats(k, k->shape.rank - 3);
    if (group != count_repeats(v, v->shape.rank - 3)) return 1;
    drop_repeats(k, k->shape.rank - 3);
    drop_repeats(v, v->shape.rank - 3);
    return group;
}

static float scalar(const struct tensor *inputs, int index) {
    return *(const float *)inputs[index].data;
}

static bool read_scalars(struct run *run, const struct tensor *inputs,
                         const struct pattern *pattern, struct scored_call *scored) {
    double scale = 1;
    for (int i = 0; i < pattern->scale_count; i++) {
        const struct spelled_scale *step = &pattern->scales[i];
        if (inputs[step->input].count != 1) return fail(run, "a scale is not one number");
        const double factor = scalar(inputs, step->input);
        scale = step->divides ? scale / factor : scale * factor;
    }
    scored->call.has_scale = 1;
    scored->call.scale = (float)scale;
    for (int i = 0; i < pattern->term_count; i++) {
        const struct spelled_term *term = &pattern->terms[i];
        scored->terms[i].kind = term->kind;
        if (term->kind == ADD_BIAS) continue;
        if (inputs[term->fill_input].count != 1)
            return fail(run, "a Where's fill is not one number");
        scored->terms[i].fill = scalar(inputs, term->fill_input);
    }
    return true;
}

/* The tensor at one turn of the loop over the axes before the batch. */
static lowtri_tensor tensor_at(const struct view *view, const int64_t *strides,
                               const struct shape *result, int64_t turn) {
    const char *data = view->data;
    for (int axis = BATCH - 1; turn > 0; turn /= extent(result, axis--))
        data += turn % extent(result, axis) * strides[axis];
    return (lowtri_tensor){
        .data = data,
        .type = view->element_bytes == 1 ? LOWTRI_BOOL : LOWTRI_F32,
        .layout = LOWTRI_STRIDED,
        .batch_stride = strides[BATCH],
        .head_stride = strides[HEADS],
        .token_stride = strides[TOKENS],
        .element_stride = strides[ELEMENTS],
    };
}

/* An Expand along the width leaves a stride of zero, which the library takes only in a mask. */
static bool repeats_elements(int operand, const struct view *view, const int64_t *strides) {
    const int axis = operand == K ? TOKENS : ELEMENTS;
    return operand < FIRST_TERM && strides[axis] == 0 && extent(&view->shape, axis) > 1;
}

static bool attend_views(struct run *run, struct view *views, struct scored_call *scored) {
    const int count = FIRST_TERM + scored->term_count;
    int64_t strides[MAX_OPERANDS][MAX_RANK] = {{0}};
    for (int i = 0; i < count; i++) {
        if (view_strides(&views[i], MAX_RANK, strides[i]) &&
            !repeats_elements(i, &views[i], strides[i]))
            continue;
        if (!make_contiguous(run, &views[i])) return false;
        view_strides(&views[i], MAX_RANK, strides[i]);
    }
    const int64_t key_stride = strides[K][ELEMENTS];
    strides[K][ELEMENTS] = strides[K][TOKENS];
    strides[K][TOKENS] = key_stride;

    const struct shape *result = &views[OUT].shape;
    int64_t turns = 1;
    for (int axis = 0; axis < BATCH; axis++) turns *= extent(result, axis);
    lowtri_attention *call = &scored->call;
    lowtri_tensor *tensors[] = {[Q] = &call->q, [K] = &call->k, [V] = &call->v, [OUT] = &call->out};
    for (int64_t turn = 0; turn < turns; turn++) {
        for (int i = 0; i < count; i++) {
            lowtri_tensor *tensor =
                i < FIRST_TERM ? tensors[i] : &scored->terms[i - FIRST_TERM].entries;
            *tensor = tensor_at(&views[i], strides[i], result, turn);
        }
        if (!attend_with_terms(run, scored)) return false;
    }
    return true;
}

bool run_pattern(struct run *run, const void *settings) {
    const struct pattern *pattern = settings;
    struct tensor inputs[MAX_PORTS];
    struct view views[MAX_OPERANDS];
    struct shape scores = {0}, result = {0};
    if (!read_inputs(run, inputs, run->claim->input_count) ||
        !view_operand(run, inputs, &pattern->q, &views[Q]) ||
        !view_operand(run, inputs, &pattern->k, &views[K]) ||
        !view_operand(run, inputs, &pattern->v, &views[V]) ||
        !multiply_shapes(run, &views[Q].shape, &views[K].shape, &scores))
        return false;
    for (int i = 0; i < pattern->term_count; i++) {
        struct view *entries = &views[FIRST_TERM + i];
        if (!view_operand(run, inputs, &pattern->terms[i].entries, entries)) return false;
        if (!broadcast_shape(&scores, &entries->shape))
            return fail(run, "a mask or bias does not broadcast with the scores");
    }
    if (pattern->softmax_axis != -1 && pattern->softmax_axis != scores.rank - 1)
        return fail(run, "the scores have %d axes, against what the model declares", scores.rank);
    struct output output;
    if (!multiply_shapes(run, &scores, &views[V].shape, &result) ||
        !begin_output(run, inputs, &pattern->out, &result, &output))
        return false;
    if (element_count(&result) == 0) return true;
    views[OUT] = output.view;

    const int64_t heads = extent(&result, HEADS);
    struct scored_call scored = {
        .call = {.batch = extent(&result, BATCH),
                 .heads = heads,
                 .kv_heads = heads / take_out_groups(&views[K], &views[V], heads),
                 .queries = extent(&scores, TOKENS),
                 .keys = extent(&scores, ELEMENTS),
                 .width = extent(&views[Q].shape, ELEMENTS),
                 .value_width = extent(&result, ELEMENTS)},
        .term_count = pattern->term_count,
        .zeroes_nan = pattern->zeroes_nan,
    };
    return read_scalars(run, inputs, pattern, &scored) && attend_views(run, views, &scored) &&
           finish_output(run, inputs, &pattern->out, &output);
}
