#include "tests/oracle/gradients.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "tests/oracle/random_call.h"
#include "tests/oracle/result.h"
#include "tests/oracle/widened.h"

enum { ROW_FACTOR = 4, FEWEST_VALUES = 256 };

static struct shape whole_bias_shape(const lowtri_attention *call) {
    struct shape shape = {call->batch, call->heads, 0, 0};
    for (int64_t index = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        if (sequence.queries > shape.tokens) shape.tokens = sequence.queries;
        if (sequence.keys > shape.width) shape.width = sequence.keys;
    }
    return shape;
}

static struct shape bias_shape(const lowtri_attention *call, lowtri_tensor gradient) {
    struct shape shape = whole_bias_shape(call);
    if (gradient.layout != LOWTRI_STRIDED) return shape;
    return (struct shape){
        gradient.batch_stride ? shape.batch : 1, gradient.head_stride ? shape.heads : 1,
        gradient.token_stride ? shape.tokens : 1, gradient.element_stride ? shape.width : 1};
}

static lowtri_tensor tensor_of(const lowtri_gradients *gradients, enum gradient which) {
    const lowtri_tensor tensors[] = {gradients->d_q,
                                     gradients->d_k,
                                     gradients->d_v,
                                     gradients->d_bias,
                                     {.data = gradients->d_sinks}};
    return tensors[which];
}

static struct gradient_values new_values(struct scene *scene, const lowtri_attention *call,
                                         const lowtri_gradients *gradients) {
    struct gradient_values all = {.shapes = {query_shape(call, call->width),
                                             key_shape(call, call->width),
                                             key_shape(call, value_width_of(call)),
                                             bias_shape(call, gradients->d_bias),
                                             {1, 1, 1, call->heads}}};
    for (enum gradient which = 0; which < GRADIENTS; which++) {
        if (!tensor_of(gradients, which).data) continue;
        const int64_t bytes = entry_count(all.shapes[which]) * (int64_t)sizeof(double);
        all.values[which] = sparse(scene, bytes);
        all.term_squares[which] = sparse(scene, bytes);
    }
    return all;
}

/* ---- Random descriptors ---- */

static lowtri_tensor sometimes_tensor(struct scene *scene, lowtri_type usual, struct shape shape) {
    if (one_in(scene, 8)) return (lowtri_tensor){0};
    const lowtri_type type = one_in(scene, 4) ? random_float_type(scene) : usual;
    return random_tensor(scene, type, shape, NO_AXIS);
}

static lowtri_tensor random_bias_gradient(struct scene *scene, const lowtri_attention *call) {
    struct shape shape = whole_bias_shape(call);
    int64_t *const extents[] = {&shape.batch, &shape.heads, &shape.tokens, &shape.width};
    for (int64_t axis = 0; axis < COUNT(extents); axis++)
        if (one_in(scene, axis + 2)) *extents[axis] = 1;
    lowtri_tensor gradient = sometimes_tensor(scene, LOWTRI_F32, shape);
    if (!gradient.data || !entry_count(shape)) return (lowtri_tensor){0};
    gradient = with_strides(gradient, shape);
    int64_t *const strides[] = {&gradient.batch_stride, &gradient.head_stride,
                                &gradient.token_stride, &gradient.element_stride};
    for (int64_t axis = 0; axis < COUNT(extents); axis++)
        if (*extents[axis] == 1) *strides[axis] = 0;
    return gradient;
}

lowtri_gradients random_gradients(struct scene *scene, const lowtri_attention *call) {
    const struct shape rows = query_shape(call, value_width_of(call));
    lowtri_gradients gradients = {.size = sizeof gradients};
    gradients.d_out = random_tensor(scene, random_float_type(scene), rows, OUTER_AXES);
    for (int64_t index = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        for (int64_t row = 0; row < call->heads * sequence.live_queries; row++)
            store_normal(scene,
                         line_at(gradients.d_out, rows, sequence.query_batch, row % call->heads,
                                 sequence.first_query + row / call->heads),
                         rows.width, 1);
    }
    if (one_in(scene, 3)) {
        float *d_lse = NEW(scene, float, row_count(call));
        for (int64_t row = 0; row < row_count(call); row++) d_lse[row] = random_normal(scene);
        gradients.d_lse = d_lse;
    }
    gradients.d_q = sometimes_tensor(scene, call->q.type, query_shape(call, call->width));
    gradients.d_k = sometimes_tensor(scene, call->k.type, key_shape(call, call->width));
    gradients.d_v = sometimes_tensor(scene, call->v.type, key_shape(call, rows.width));
    if (call->bias.data) gradients.d_bias = random_bias_gradient(scene, call);
    if (call->sinks && !one_in(scene, 8)) gradients.d_sinks = NEW(scene, float, call->heads);
    return gradients;
}

/* ---- The reference ---- */

struct place {
    int64_t batch, head, token;
};

/* Adds `factor` times a row to some entries. `size` is the factor, had nothing in it cancelled. An
 * axis of one entry takes every index. */
static void add_terms(struct gradient_values *all, enum gradient which, struct place place,
                      int64_t first, const double *row, int64_t count, double factor, double size) {
    if (!all->values[which]) return;
    const struct shape shape = all->shapes[which];
    const int64_t plane = place.batch % shape.batch * shape.heads + place.head % shape.heads;
    const int64_t at = (plane * shape.tokens + place.token % shape.tokens) * shape.width;
    for (int64_t i = 0, entry = at + first % shape.width; i < count; i++, entry++) {
        all->values[which][entry] += factor * row[i];
        all->term_squares[which][entry] += (size * row[i]) * (size * row[i]);
    }
}

/* Also adds the squares of its terms to `squares`. */
static double dot(const double *a, const double *b, int64_t count, double factor, double *squares) {
    double sum = 0, own_squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double term = a[i] * b[i];
        sum += term;
        own_squares += term * term;
    }
    *squares += factor * factor * own_squares;
    return factor * sum;
}

static void differentiate_row(const lowtri_attention *call, const lowtri_gradients *gradients,
                              const struct sequence *sequence, int64_t head, int64_t query,
                              const struct widened *cache, const struct expected_row *row,
                              struct gradient_values *all) {
    const int64_t width = call->width, value_width = value_width_of(call);
    const struct place own = {sequence->query_batch, head, sequence->first_query + query};
    const double scale =
        (call->has_scale ? call->scale : 1 / sqrt((double)width)) * cache->k_descale;
    const double growth = fmax(1, fabs(row->top_logit) / 16), one = 1;

    double q[LOWTRI_MAX_WIDTH] = {0}, d_out[LOWTRI_MAX_WIDTH] = {0};
    double delta =
        gradients->d_lse
            ? -gradients->d_lse[(own.batch * call->heads + head) * call->queries + own.token]
            : 0;
    double delta_squares = delta * delta;
    if (row->visible_keys) {
        widen_line(q, q_line(call, sequence, head, query), width);
        widen_line(
            d_out,
            line_at(gradients->d_out, query_shape(call, value_width), own.batch, head, own.token),
            value_width);
        delta += dot(d_out, row->out, value_width, 1, &delta_squares);
        delta_squares +=
            dot(d_out, d_out, value_width, row->term_squares / (double)value_width, &(double){0});
    }
    if (call->sinks && call->sinks[head] != -INFINITY) {
        const double weight = exp(call->sinks[head] - row->lse);
        add_terms(all, D_SINKS, (struct place){0}, head, &one, 1, -weight * delta,
                  growth * weight * sqrt(delta_squares));
    }

    for (int64_t column = 0; column < sequence->keys; column++) {
        if (!is_visible(call, sequence, head, query, column)) continue;
        widen_column(cache, call, sequence, column);
        const double *k = cache->k + column * width, *v = cache->v + column * value_width;
        const double weight = row->weights[column];
        const double value_scale =
            dropout_factor(call, sequence->index, head, query, column) * cache->v_descale;
        double squares = delta_squares;
        const double d_weight = value_scale ? dot(d_out, v, value_width, value_scale, &squares) : 0;
        const double d_score = weight * (d_weight - delta);
        const double size = growth * weight * sqrt(squares);
        const double bias_scale = call->bias_scale ? call->bias_scale[head] : 1;
        const double capped =
            call->softcap != 0 ? tanh(dot(q, k, width, scale, &(double){0}) / call->softcap) : 0;
        const double d_product = d_score * (1 - capped * capped) * scale;

        const struct place key = {sequence->key_batch, cache->kv_head,
                                  sequence->first_key + column};
        add_terms(all, D_Q, own, 0, k, width, d_product, size * scale);
        add_terms(all, D_K, key, 0, q, width, d_product, size * scale);
        add_terms(all, D_V, key, 0, d_out, value_scale ? value_width : 0, weight * value_scale,
                  growth * weight * value_scale);
        add_terms(all, D_BIAS, (struct place){sequence->index, head, query}, column, &one, 1,
                  d_score * bias_scale, size * bias_scale);
    }
}

struct gradient_values reference_gradients(struct scene *scene, const lowtri_attention *call,
                                           const lowtri_gradients *gradients) {
    struct gradient_values all = new_values(scene, call, gradients);
    const struct expected_row *rows = reference(scene, call);
    struct scene own = {0}; /* a buffer of `scene` would use up one of its random draws */
    struct widened cache = new_widened(&own, call);
    for (int64_t index = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        for (int64_t head = 0; head < call->heads; head++) {
            turn_to_head(&cache, call, &sequence, head);
            for (int64_t query = 0; query < sequence.queries; query++)
                differentiate_row(call, gradients, &sequence, head, query, &cache,
                                  &rows[first_row(call, index) + query * call->heads + head], &all);
        }
    }
    free_buffers(&own);
    return all;
}

/* ---- Results ---- */

struct gradient_values take_gradients(struct scene *scene, const lowtri_attention *call,
                                      const lowtri_gradients *gradients) {
    struct gradient_values all = new_values(scene, call, gradients);
    for (enum gradient which = 0; which < GRADIENTS; which++) {
        const struct shape shape = all.shapes[which];
        const lowtri_tensor tensor = tensor_of(gradients, which);
        if (!tensor.data) continue;
        for (int64_t row = 0; row < shape.batch * shape.heads * shape.tokens; row++) {
            const int64_t plane = row / shape.tokens;
            const struct line line = line_at(tensor, shape, plane / shape.heads,
                                             plane % shape.heads, row % shape.tokens);
            widen_line(all.values[which] + row * shape.width, line, shape.width);
            blank(line, shape.width);
        }
        all.wrote_between_elements |= !is_blank(scene, tensor.data);
    }
    return all;
}

bool are_close(const lowtri_attention *call, const lowtri_gradients *gradients,
               const struct gradient_values *result, const struct gradient_values *expected) {
    static const char *const names[] = {"d_q", "d_k", "d_v", "d_bias", "d_sinks"};
    if (result->wrote_between_elements) return COMPLAIN("wrote outside a gradient's elements\n");
    for (enum gradient which = 0; which < GRADIENTS; which++) {
        if (!result->values[which]) continue;
        const lowtri_type type = tensor_of(gradients, which).type;
        const double bound = fmax(error_bound(call, call->out.type), error_bound(call, type));
        const int64_t count = entry_count(result->shapes[which]),
                      width = result->shapes[which].width;
        double all_errors = 0, all_squares = 0, errors = 0, squares = 0;
        for (int64_t i = 0; i < count; i++) {
            const double value = result->values[which][i], want = expected->values[which][i];
            const double terms = expected->term_squares[which][i];
            /* The squares of terms below 1e-162 are zero even in float64. */
            const double rounding = terms > 0 || want != 0 ? underflow_error(type, want) : 0;
            if (!is_near(value, want, rounding)) errors += pow(fabs(value - want) - rounding, 2);
            if (!isnan(want)) squares += fmax(terms, want * want);
            if ((i + 1) % width != 0) continue;
            if (!(sqrt(errors) <= ROW_FACTOR * bound * sqrt(squares)))
                return COMPLAIN("row %" PRId64 " of %s is off by %.3g against a bound of %.3g; it "
                                "ends with %.9g for %.9g\n",
                                i / width, names[which], sqrt(errors / squares), bound, value,
                                want);
            all_errors += errors;
            all_squares += squares;
            errors = squares = 0;
        }
        if (count >= FEWEST_VALUES && !(sqrt(all_errors) <= bound * sqrt(all_squares)))
            return COMPLAIN("%s is off by %.3g against a bound of %.3g\n", names[which],
                            sqrt(all_errors / all_squares), bound);
    }
    return true;
}
