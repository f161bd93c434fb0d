/* This shares no arithmetic with the kernels, so that it cannot share their mistakes. */
#include "measure/check/reference.h"

#include <math.h>
#include <string.h>

#include "dispatch/validate/tensor.h"

enum { ROWS_AT_ONCE = 16 };

/* A finite number with a sign, an exponent and a mantissa of these many bits. */
static double small_float(unsigned bits, int exponent_bits, int mantissa_bits) {
    const int exponent = (int)(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const unsigned mantissa = bits & ((1u << mantissa_bits) - 1);
    const unsigned significand = exponent ? mantissa | 1u << mantissa_bits : mantissa;
    const double size = (double)((int64_t)significand << (exponent ? exponent - 1 : 0)) /
                        (double)(1u << (bias + mantissa_bits - 1));
    return size * (1 - 2 * (int)(bits >> (exponent_bits + mantissa_bits)));
}

static unsigned load_16(const uint8_t *bytes) {
    uint16_t bits = 0;
    memcpy(&bits, bytes, sizeof bits);
    return bits;
}

static double half(const uint8_t *bytes) {
    const unsigned bits = load_16(bytes);
    const double value = small_float(bits, 5, 10);
    if ((bits & 0x7c00) != 0x7c00) return value;
    return bits & 0x3ff ? NAN : copysign(INFINITY, value);
}

static double single(const void *bytes) {
    float value = 0;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static int nibble(const uint8_t *bytes, int64_t lane) {
    return bytes[lane % 16] >> (lane / 16 * 4) & 15;
}

static int five_bits(const uint8_t *bytes, int64_t lane) {
    return (bytes[lane / 8] >> lane % 8 & 1) * 16 + nibble(bytes + 4, lane);
}

/* `stride` is from one element to the next, or from one quantised block to the next. */
static double element(const uint8_t *row, lowtri_type type, int64_t stride, int64_t i) {
    static const int levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
    const int64_t lane = i % QUANT_BLOCK, plain = i * stride;
    const uint8_t *block = row + i / QUANT_BLOCK * stride;
    switch (type) {
    case LOWTRI_F32: return single(row + plain);
    case LOWTRI_F16: return half(row + plain);
    case LOWTRI_BF16: return single(&(uint32_t){load_16(row + plain) << 16});
    case LOWTRI_Q8_0: return half(block) * (int8_t)block[2 + lane];
    case LOWTRI_Q4_0: return half(block) * (nibble(block + 2, lane) - 8);
    case LOWTRI_Q4_1: return half(block) * nibble(block + 4, lane) + half(block + 2);
    case LOWTRI_Q5_0: return half(block) * (five_bits(block + 2, lane) - 16);
    case LOWTRI_Q5_1: return half(block) * five_bits(block + 4, lane) + half(block + 2);
    case LOWTRI_IQ4_NL: return half(block) * levels[nibble(block + 2, lane)];
    case LOWTRI_FP8: return small_float(row[plain], 4, 3);
    case LOWTRI_BOOL: return row[plain] != 0;
    }
    return NAN;
}

static const uint8_t *row_of(const lowtri_tensor *tensor, lowtri_row row) {
    return (const uint8_t *)tensor->data + row.sequence * tensor->batch_stride +
           row.head * tensor->head_stride + row.query * tensor->token_stride;
}

static double mask_entry(const lowtri_tensor *mask, lowtri_row row, int64_t column) {
    return element(row_of(mask, row), mask->type, mask->element_stride, column);
}

/* `row.query` is the token, in K and V too. */
static void read_row(lowtri_tensor tensor, int64_t heads, int64_t tokens, int64_t width,
                     lowtri_row row, double *values) {
    tensor = lowtri_with_strides(tensor, (struct extents){1, heads, tokens, width});
    const uint8_t *start = row_of(&tensor, row);
    for (int64_t i = 0; i < width; i++)
        values[i] = element(start, tensor.type, tensor.element_stride, i);
}

void lowtri_output_row(const lowtri_attention *call, lowtri_row row, double *values) {
    read_row(call->out, call->heads, call->queries, call->value_width, row, values);
}

static bool is_visible(const lowtri_attention *call, lowtri_row row, int64_t column) {
    const int64_t start = call->key_starts ? call->key_starts[row.sequence] : 0;
    const int64_t position = row.query + call->keys - call->queries - start, key = column - start;
    const int64_t prefix = call->prefix_lens ? call->prefix_lens[row.sequence] : 0;
    if (key < 0 || (call->key_ends && column >= call->key_ends[row.sequence])) return false;
    if (call->q_lens && row.query >= call->q_lens[row.sequence]) return false;
    if (call->causal && key > position && key >= prefix) return false;
    if (call->has_window_left && key < position - call->window_left) return false;
    if (call->chunk && (position < 0 || key / call->chunk != position / call->chunk)) return false;
    if (call->visible.data && !mask_entry(&call->visible, row, column)) return false;
    if (call->bias.data && mask_entry(&call->bias, row, column) == -INFINITY) return false;
    if (!call->block_mask.data) return true;
    row.query /= call->block_rows;
    return mask_entry(&call->block_mask, row, column / call->block_keys);
}

/* The first column, from `column` on, that the row's key_indices allow. */
static int64_t next_pick(const lowtri_attention *call, lowtri_row row, int64_t column) {
    const lowtri_indices *indices = &call->key_indices;
    if (!indices->data) return column;
    const int32_t *own =
        indices->data + (row.sequence * call->queries + row.query) * indices->count;
    int64_t next = call->keys;
    for (int64_t i = 0; i < indices->count; i++)
        if (column <= own[i] && own[i] < next) next = own[i];
    return next;
}

/* `token.query` is the column. */
static void read_key(const lowtri_attention *call, lowtri_row token, double *key, double *value) {
    const lowtri_pages *pages = &call->pages;
    const int64_t tokens = pages->table ? pages->page_size : call->keys;
    if (pages->table) {
        token.sequence = pages->table[token.sequence * pages->stride + token.query / tokens];
        token.query %= tokens;
    }
    read_row(call->k, call->kv_heads, tokens, call->width, token, key);
    read_row(call->v, call->kv_heads, tokens, call->value_width, token, value);
}

struct softmax_state {
    int64_t pick;
    double query[LOWTRI_MAX_WIDTH];
    double row_maximum, weight_sum;
    double *out;
};

static double score_of(const lowtri_attention *call, const double *query, const double *key) {
    double score = 0;
    for (int64_t i = 0; i < call->width; i++) score += query[i] * key[i];
    score /= sqrt((double)call->width);
    return call->softcap ? call->softcap * tanh(score / call->softcap) : score;
}

static void add_key(struct softmax_state *state, double score, const double *value, int64_t width) {
    if (score > state->row_maximum) {
        const double shrink = exp(state->row_maximum - score);
        for (int64_t i = 0; i < width; i++) state->out[i] *= shrink;
        state->weight_sum *= shrink;
        state->row_maximum = score;
    }
    const double weight = exp(score - state->row_maximum);
    for (int64_t i = 0; i < width; i++) state->out[i] += weight * value[i];
    state->weight_sum += weight;
}

static int64_t kv_head_of(const lowtri_attention *call, lowtri_row row) {
    return row.head / (call->heads / call->kv_heads);
}

/* The rows share a sequence and a KV head, so each key is widened once for them all. */
static void attend(const lowtri_attention *call, const lowtri_row *rows, int count, double *exact) {
    struct softmax_state states[ROWS_AT_ONCE];
    for (int r = 0; r < count; r++) {
        states[r] = (struct softmax_state){
            .pick = -1, .row_maximum = -INFINITY, .out = exact + r * call->value_width};
        read_row(call->q, call->heads, call->queries, call->width, rows[r], states[r].query);
    }
    double key[LOWTRI_MAX_WIDTH], value[LOWTRI_MAX_WIDTH];
    for (int64_t column = 0; column < call->keys; column++) {
        bool is_read = false;
        for (int r = 0; r < count; r++) {
            if (states[r].pick < column) states[r].pick = next_pick(call, rows[r], column);
            if (states[r].pick > column || !is_visible(call, rows[r], column)) continue;
            if (!is_read) {
                const lowtri_row token = {rows->sequence, kv_head_of(call, *rows), column};
                read_key(call, token, key, value);
                is_read = true;
            }
            const double bias = call->bias.data ? mask_entry(&call->bias, rows[r], column) : 0;
            add_key(&states[r], score_of(call, states[r].query, key) + bias, value,
                    call->value_width);
        }
    }
    for (int r = 0; r < count; r++) {
        for (int64_t i = 0; states[r].weight_sum > 0 && i < call->value_width; i++)
            states[r].out[i] /= states[r].weight_sum;
    }
}

void lowtri_exact_rows(const lowtri_attention *call, const lowtri_row *rows, int64_t row_count,
                       double *exact) {
    memset(exact, 0, (size_t)(row_count * call->value_width) * sizeof *exact);
    for (int64_t first = 0, end = 0; first < row_count; first = end) {
        while (end < row_count && end - first < ROWS_AT_ONCE &&
               rows[end].sequence == rows[first].sequence &&
               kv_head_of(call, rows[end]) == kv_head_of(call, rows[first]))
            end++;
        attend(call, rows + first, (int)(end - first), exact + first * call->value_width);
    }
}
