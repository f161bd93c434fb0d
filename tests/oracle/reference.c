#include "tests/oracle/reference.h"

#include <math.h>
#include <stdlib.h>

#include "tests/oracle/widened.h"

static int64_t entry_or(const int32_t *array, const struct sequence *sequence, int64_t otherwise) {
    return array ? array[sequence->index] : otherwise;
}

static int64_t query_position(const lowtri_attention *call, const struct sequence *sequence,
                              int64_t query) {
    if (call->q_positions)
        return call
            ->q_positions[sequence->query_batch * call->queries + sequence->first_query + query];
    const int64_t aligned = call->cache_lens ? sequence->filled_keys - sequence->live_queries
                                             : sequence->keys - sequence->queries;
    const int64_t offset =
        entry_or(call->q_offsets, sequence, call->has_q_offset ? call->q_offset : aligned);
    return query + offset - entry_or(call->key_starts, sequence, 0);
}

static int64_t key_position(const lowtri_attention *call, const struct sequence *sequence,
                            int64_t column) {
    if (call->key_positions)
        return call->key_positions[sequence->key_batch * call->keys + sequence->first_key + column];
    return column - entry_or(call->key_starts, sequence, 0);
}

static int64_t divide_down(int64_t position, int64_t step) {
    return position / step - (position % step < 0);
}

static double mask_entry(const lowtri_attention *call, lowtri_tensor mask,
                         const struct sequence *sequence, int64_t head, int64_t query,
                         int64_t column) {
    return load(line_at(mask, mask_shape(call), sequence->index, head, query), column);
}

static bool is_indexed(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                       int64_t query, int64_t column) {
    const lowtri_indices *indices = &call->key_indices;
    const int64_t heads = indices->heads ? indices->heads : 1;
    const int64_t plane = sequence->query_batch * heads + head * heads / call->heads;
    const int64_t row = plane * call->queries + sequence->first_query + query;
    const int64_t wanted = indices->block_keys ? column / indices->block_keys : column;
    for (int64_t i = 0; i < indices->count; i++)
        if (indices->data[row * indices->count + i] == wanted) return true;
    return false;
}

bool is_visible(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                int64_t query, int64_t column) {
    if (query >= sequence->live_queries || column >= sequence->filled_keys) return false;
    if (column < entry_or(call->key_starts, sequence, 0)) return false;
    if (column >= entry_or(call->key_ends, sequence, sequence->keys)) return false;

    if (call->q_segments &&
        call->q_segments[sequence->query_batch * call->queries + sequence->first_query + query] !=
            call->key_segments[sequence->key_batch * call->keys + sequence->first_key + column])
        return false;

    const int64_t p = query_position(call, sequence, query);
    const int64_t j = key_position(call, sequence, column);
    const bool in_prefix = 0 <= j && j < entry_or(call->prefix_lens, sequence, 0);
    if (call->causal && j > p && !in_prefix) return false;
    if (j < 0 || j >= call->global_keys) {
        if (call->has_window_left && j < p - call->window_left) return false;
        if (call->has_window_right && j > p + call->window_right) return false;
    }
    if (call->chunk && divide_down(j, call->chunk) != divide_down(p, call->chunk)) return false;

    if (call->key_indices.data && !is_indexed(call, sequence, head, query, column)) return false;
    if (call->block_mask.data) {
        const struct line blocks = line_at(call->block_mask, block_mask_shape(call),
                                           sequence->index, head, query / call->block_rows);
        if (load(blocks, column / call->block_keys) == 0) return false;
    }
    if (call->visible.data && mask_entry(call, call->visible, sequence, head, query, column) == 0)
        return false;
    if (call->blocked.data && mask_entry(call, call->blocked, sequence, head, query, column) != 0)
        return false;
    if (!call->bias.data) return true;
    const double limit =
        call->has_mask_below ? rounded(call->bias.type, call->mask_below) : -INFINITY;
    return !(mask_entry(call, call->bias, sequence, head, query, column) <= limit);
}

lowtri_attention without_sentinels(lowtri_attention call) {
    if (!call.bias.data || call.reproducible) return call;
    call.mask_below = call.has_mask_below ? fmaxf(call.mask_below, -8192) : -8192;
    call.has_mask_below = true;
    return call;
}

static double score(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                    int64_t query, int64_t column, double product) {
    double score = product * (call->has_scale ? call->scale : 1 / sqrt((double)call->width));
    if (call->softcap != 0) score = call->softcap * tanh(score / call->softcap);
    const double bias = !call->bias.data
                            ? 0
                            : mask_entry(call, call->bias, sequence, head, query, column) *
                                  (call->bias_scale ? call->bias_scale[head] : 1);
    const double penalty =
        !call->alibi_slopes
            ? 0
            : call->alibi_slopes[head] * (double)llabs(query_position(call, sequence, query) -
                                                       key_position(call, sequence, column));
    /* Scores are f32, so one is lost in a bias such as -1e9: a row of those has equal weights. */
    if (fabs(bias) >= 0x1p24) return (float)bias - (float)penalty + (float)score;
    return score + bias - penalty;
}

static uint32_t hash_words(uint32_t hash, const uint32_t words[4]) {
    for (int i = 0; i < 4; i++) {
        hash += (words[i] + 1) * 0x9e3779b9;
        hash = (hash ^ hash >> 16) * 0x85ebca6b;
        hash = (hash ^ hash >> 13) * 0xc2b2ae35;
        hash ^= hash >> 16;
    }
    return hash;
}

/* A stored seed must keep its meaning, so this pins the generator. */
double dropout_factor(const lowtri_attention *call, int64_t sequence, int64_t head, int64_t query,
                      int64_t column) {
    if (call->dropout == 0) return 1;
    const uint32_t low = (uint32_t)call->dropout_seed, high = (uint32_t)(call->dropout_seed >> 32);
    uint32_t hash = hash_words(low, (uint32_t[]){high, sequence, head, query});
    hash += (uint32_t)column * 0x9e3779b9;
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) + hash_words(~high, (uint32_t[]){low, query, head, sequence});
    hash *= 0xc2b2ae35;
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    return hash >> 8 < floor(call->dropout * 0x1p24) ? 0 : 1 / (1 - (double)call->dropout);
}

/* `row` starts out zero. `is_seen` has room for each key. */
static void attend_row(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                       int64_t query, const struct widened *cache, bool *is_seen,
                       struct expected_row *row) {
    const int64_t width = call->width, value_width = value_width_of(call);
    const double sink = call->sinks ? call->sinks[head] : -INFINITY;
    double q[LOWTRI_MAX_WIDTH], top = -INFINITY;
    widen_line(q, q_line(call, sequence, head, query), width);

    for (int64_t column = 0; column < sequence->keys; column++) {
        is_seen[column] = is_visible(call, sequence, head, query, column);
        if (!is_seen[column]) continue;
        widen_column(cache, call, sequence, column);
        double product = 0;
        for (int64_t i = 0; i < width; i++) product += q[i] * cache->k[column * width + i];
        row->weights[column] =
            score(call, sequence, head, query, column, product * cache->k_descale);
        top = fmax(top, row->weights[column]);
        row->visible_keys++;
    }
    row->lse = sink;
    if (!row->visible_keys) return;

    row->top_score = top;
    row->top_logit = top = fmax(top, sink);
    double total = exp(sink - top);
    for (int64_t column = 0; column < sequence->keys; column++)
        if (is_seen[column]) total += row->weights[column] = exp(row->weights[column] - top);
    row->lse = top + log(total);

    for (int64_t column = 0; column < sequence->keys; column++) {
        if (!is_seen[column]) continue;
        row->weights[column] /= total;
        const double weight = row->weights[column] * cache->v_descale *
                              dropout_factor(call, sequence->index, head, query, column);
        double squares = 0;
        for (int64_t i = 0; i < value_width; i++) {
            const double term = weight * cache->v[column * value_width + i];
            row->out[i] += term;
            squares += term * term;
        }
        row->term_squares += squares;
    }
}

struct expected_row *reference(struct scene *scene, const lowtri_attention *call) {
    const int64_t value_width = value_width_of(call);
    const int64_t count = row_count(call), row_length = value_width + call->keys;
    struct expected_row *rows = NEW(scene, struct expected_row, count);
    double *zeros = sparse(scene, count * row_length * (int64_t)sizeof(double));
    for (int64_t i = 0; i < count; i++, zeros += row_length)
        rows[i] = (struct expected_row){.out = zeros, .weights = zeros + value_width};

    struct widened cache = new_widened(scene, call);
    bool *is_seen = NEW(scene, bool, call->keys);
    for (int64_t index = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        for (int64_t head = 0; head < call->heads; head++) {
            turn_to_head(&cache, call, &sequence, head);
            for (int64_t query = 0; query < sequence.queries; query++)
                attend_row(call, &sequence, head, query, &cache, is_seen,
                           &rows[first_row(call, index) + query * call->heads + head]);
        }
    }
    return rows;
}
