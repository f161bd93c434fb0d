/* The library wins on long rows, and where it can skip keys. `./run python-bench onnx-graphs` times
 * both sides of these limits. */
#include "scores/choice.h"

enum {
    LEAST_WORK = 1 << 19, /* in multiplications: less does not repay a plan */
    FEW_KEYS = 96,
    MANY_KEYS = 256,
    DECODE_QUERIES = 8,
    PANEL_QUERIES = 64, /* between the two, prefill leaves lanes idle */
    MANY_QUERIES = 256,
    NARROWEST_HEAD = 32, /* that fills a step of decode, whose lanes run along the width */
    STREAMED_ROWS = 16,
    WIDE_HEAD = 256,
    BAND_QUERIES = 32, /* the fewest for which the library skips finite padding */
    MOST_BANDS = 2,
    MOST_SAMPLED_SEQUENCES = 8,
    ROWS_PER_SAMPLED_ROW = 16,
    LONE_QUERY_ROWS = 16, /* what a head costs in decode, in rows of prefill */
};

/* As shares of the time by steps. */
static const double most_library_work = 0.8, folding_work = 0.45, rounded_work = 0.7,
                    narrow_work = 1.5;

/* Some evenly spread sequences, and in each some evenly spread bands of queries. */
struct sample {
    int64_t sequences, sequence_step, bands, band_step, queries;
};

/* The bands take the place of the heads. */
static void cut_sample(lowtri_tensor *tensor, struct sample sample, bool has_queries) {
    const int64_t first_query = has_queries ? (sample.band_step - sample.queries) / 2 : 0;
    tensor->data = row_of(tensor, (sample.sequence_step - 1) / 2, 0, first_query);
    tensor->batch_stride *= sample.sequence_step;
    tensor->head_stride = has_queries ? sample.band_step * tensor->token_stride : 0;
}

/* The library alone knows what it would skip, so it is asked about a sample of the first head.
 * A call that is too small to repay the question counts as computed in full. */
static double sample_computed_share(struct run *run, const struct scored_call *scored,
                                    struct extents rows) {
    const lowtri_attention *whole = &scored->call;
    const int64_t affordable_rows =
        whole->batch * whole->heads * max64(whole->queries, LONE_QUERY_ROWS) / ROWS_PER_SAMPLED_ROW;
    struct sample sample = {
        .bands = clamp64(min64(rows.queries, affordable_rows) / BAND_QUERIES, 1, MOST_BANDS),
        .queries = min64(whole->queries, BAND_QUERIES)};
    sample.sequences = min64(affordable_rows / (sample.bands * min64(rows.queries, sample.queries)),
                             min64(rows.batch, MOST_SAMPLED_SEQUENCES));
    if (!scored->term_count || !sample.sequences) return 1;
    sample.sequence_step = rows.batch / sample.sequences;
    sample.band_step = whole->queries / sample.bands;

    struct scored_call part = *scored;
    part.call.batch = sample.sequences;
    part.call.heads = part.call.kv_heads = sample.bands;
    part.call.queries = sample.queries;
    cut_sample(&part.call.q, sample, true);
    cut_sample(&part.call.k, sample, false);
    for (int i = 0; i < part.term_count; i++) cut_sample(&part.terms[i].entries, sample, true);
    return computed_share(run, &part);
}

bool is_quicker_by_steps(struct run *run, const struct scored_call *scored) {
    const lowtri_attention *call = &scored->call;
    const double queries = (double)(call->batch * call->heads * call->queries);
    const bool is_transposed = call->k.element_stride != sizeof(float) && call->width > 1;
    if (call->keys <= FEW_KEYS || (is_transposed && call->queries < MANY_QUERIES) ||
        queries * (double)(call->keys * (call->width + call->value_width)) < LEAST_WORK)
        return true;

    const struct extents rows = bias_extents(scored);
    if (max64(call->width, call->value_width) < NARROWEST_HEAD &&
        call->queries * call->heads <= STREAMED_ROWS * call->kv_heads)
        return narrow_work * sample_computed_share(run, scored, rows) > most_library_work;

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
    return work * sample_computed_share(run, scored, rows) + folding_work * folded_rows / queries >
           most_library_work;
}
