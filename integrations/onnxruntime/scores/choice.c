/* The library wins on long rows, and where it can skip keys. `./run python-bench onnx-graphs` times
 * both sides of these limits. */
#include "scores/choice.h"

#include <math.h>

#include "scores/steps.h"

enum {
    LEAST_WORK = 1 << 19, /* in multiplications: less does not repay a plan */
    FEW_KEYS = 96,
    MANY_KEYS = 256,
    MOST_CACHED_KEYS = 1024, /* beyond, the runtime's square of scores makes it slower than both */
    DECODE_QUERIES = 8,
    PANEL_QUERIES = 64, /* between the two, prefill leaves lanes idle */
    MANY_QUERIES = 256,
    WIDE_HEAD = 256,
    SAMPLED_ROWS = 16,
    SAMPLED_RUN = 16, /* the library skips runs of keys */
};

/* As shares of the time by steps. */
static const double most_library_work = 0.8, folding_work = 0.45, rounded_work = 0.7;
static const float highest_skipped_bias = -8192;

/* A row of nothing but finite padding costs every key. */
static int64_t count_computed_keys(const float *bias, int64_t keys, float misstated) {
    int64_t count = 0;
    for (int64_t first = 0; first < keys; first += SAMPLED_RUN) {
        int is_seen = 0;
        for (int64_t key = first; key < min64(first + SAMPLED_RUN, keys); key++)
            is_seen |= bias[key] > highest_skipped_bias;
        count += is_seen * min64(SAMPLED_RUN, keys - first);
    }
    return count || (misstated == -INFINITY && *bias == -INFINITY) ? count : keys;
}

static double guess_computed_share(struct run *run, const struct scored_call *scored,
                                   struct extents rows) {
    const int64_t keys = scored->call.keys, count = min64(rows.batch * rows.queries, SAMPLED_ROWS);
    float *bias = make_scratch(run, keys, sizeof *bias);
    int64_t computed = 0;
    for (int64_t i = 0; bias && i < count; i++) {
        const int64_t query = (2 * (7 * i % SAMPLED_ROWS) + 1) * rows.queries / SAMPLED_ROWS / 2;
        const float misstated =
            vector_steps_of(run)->fold_row(scored, i * rows.batch / count, 0, query, bias);
        computed += count_computed_keys(bias, keys, misstated);
    }
    return (double)computed / (double)(count * keys);
}

bool is_quicker_by_steps(struct run *run, const struct scored_call *scored) {
    const lowtri_attention *call = &scored->call;
    const double queries = (double)(call->batch * call->heads * call->queries);
    const bool is_transposed = call->k.element_stride != sizeof(float) && call->width > 1;
    if (call->keys <= FEW_KEYS || (is_transposed && call->queries < MANY_QUERIES) ||
        queries * (double)(call->keys * (call->width + call->value_width)) < LEAST_WORK)
        return true;

    const struct extents rows = bias_extents(scored);
    const bool is_grouped = call->heads > call->kv_heads;
    const bool has_many_rows = is_grouped || call->queries >= MANY_QUERIES;
    /* Summing several terms for a single head would take as long as its attention. */
    const bool is_one_head = call->batch * call->heads == 1 && scored->term_count <= 1;
    const int64_t long_row =
        has_many_rows && (rows.queries == 1 || is_one_head) ? MANY_KEYS : MOST_CACHED_KEYS;
    if (call->keys > long_row && call->width <= WIDE_HEAD) return false;
    if (!is_grouped && DECODE_QUERIES < call->queries && call->queries < PANEL_QUERIES) return true;
    const double folded_rows = scored->term_count > 1 ? (double)row_count(rows) : 0;
    const double work = may_round_products(run) && has_many_rows ? rounded_work : 1;
    return work * guess_computed_share(run, scored, rows) + folding_work * folded_rows / queries >
           most_library_work;
}
