#include <float.h>
#include <math.h>

#include "scores/terms.h"

static float *element(const lowtri_tensor *tensor, char *row, int64_t index) {
    return (float *)(row + index * tensor->element_stride);
}

struct row {
    int64_t batch, head, kv_head, query;
};

static float product(const lowtri_attention *call, struct row row, int64_t key) {
    char *q = row_of(&call->q, row.batch, row.head, row.query);
    char *k = row_of(&call->k, row.batch, row.kv_head, key);
    double sum = 0;
    for (int64_t i = 0; i < call->width; i++)
        sum += (double)*element(&call->q, q, i) * *element(&call->k, k, i);
    return (float)sum * call->scale;
}

/* The score after the first `term_count` terms. */
static float score_after(const struct scored_call *scored, int term_count, struct row row,
                         int64_t key) {
    if (term_count == 0) return product(&scored->call, row, key);
    const struct term *term = &scored->terms[term_count - 1];
    const float *entry =
        element(&term->entries, row_of(&term->entries, row.batch, row.head, row.query), key);
    if (term->kind != ADD_BIAS && (*(const char *)entry == 0) == (term->kind == FILL_WHERE_FALSE))
        return term->fill;
    const float before = score_after(scored, term_count - 1, row, key);
    return term->kind == ADD_BIAS ? before + *entry : before;
}

static void scale_row(const lowtri_attention *call, char *out, float factor) {
    for (int64_t i = 0; i < call->value_width; i++) *element(&call->out, out, i) *= factor;
}

static void clear_row(const lowtri_attention *call, char *out) {
    for (int64_t i = 0; i < call->value_width; i++) *element(&call->out, out, i) = 0;
}

void attend_literally(const struct scored_call *scored, int64_t batch, int64_t head,
                      int64_t query) {
    const lowtri_attention *call = &scored->call;
    const struct row row = {batch, head, head / (call->heads / call->kv_heads), query};
    char *out = row_of(&call->out, batch, head, query);
    clear_row(call, out);
    if (call->keys == 0) return;

    float top = -FLT_MAX;
    double total = 0;
    for (int64_t key = 0; key < call->keys; key++) {
        const float score = score_after(scored, scored->term_count, row, key);
        if (score > top) {
            const float shrink = expf(top - score);
            scale_row(call, out, shrink);
            total *= shrink;
            top = score;
        }
        const float weight = expf(score - top);
        char *v = row_of(&call->v, batch, row.kv_head, key);
        for (int64_t i = 0; i < call->value_width; i++)
            *element(&call->out, out, i) += weight * *element(&call->v, v, i);
        total += weight;
    }
    if (scored->zeroes_nan && !(total > 0))
        clear_row(call, out);
    else
        scale_row(call, out, (float)(1 / total));
}
