/* This shares no code with the kernels, so that it cannot share their mistakes. */
#include "measure/check.h"

#include <math.h>
#include <string.h>

#include "dispatch/api/steered.h"
#include "dispatch/error.h"
#include "measure/random.h"
#include "measure/shape.h"

enum { SAMPLED_ROWS = 8, QUANT_BLOCK = 32 };

/* A finite number with a sign, an exponent and a mantissa of these many bits. */
static double small_float(unsigned bits, int exponent_bits, int mantissa_bits) {
    const int exponent = (int)(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const unsigned mantissa = bits & ((1u << mantissa_bits) - 1);
    const unsigned significand = exponent ? mantissa | 1u << mantissa_bits : mantissa;
    const double size = (double)((uint64_t)significand << (exponent ? exponent - 1 : 0)) /
                        (double)(1u << (bias + mantissa_bits - 1));
    return bits >> (exponent_bits + mantissa_bits) ? -size : size;
}

static unsigned load_16(const uint8_t *bytes) {
    uint16_t bits = 0;
    memcpy(&bits, bytes, sizeof bits);
    return bits;
}

static double half(const uint8_t *bytes) {
    const unsigned bits = load_16(bytes);
    return (bits & 0x7c00) == 0x7c00 ? NAN : small_float(bits, 5, 10);
}

static double element(const uint8_t *row, lowtri_type type, int64_t i) {
    const int64_t block = i / QUANT_BLOCK, lane = i % QUANT_BLOCK;
    float value = 0;
    switch (type) {
    case LOWTRI_F16: return half(row + 2 * i);
    case LOWTRI_FP8: return small_float(row[i], 4, 3);
    case LOWTRI_Q8_0: return half(row + 34 * block) * (int8_t)row[34 * block + 2 + lane];
    case LOWTRI_Q4_0:
        return half(row + 18 * block) *
               ((row[18 * block + 2 + lane % 16] >> (lane / 16 * 4) & 15) - 8);
    case LOWTRI_BF16: memcpy(&value, &(uint32_t){load_16(row + 2 * i) << 16}, sizeof value); break;
    default: memcpy(&value, row + 4 * i, sizeof value); break;
    }
    return value;
}

/* `row` counts through the batch, the heads and the tokens. */
static const uint8_t *row_of(lowtri_tensor tensor, int64_t row, int64_t width) {
    const int64_t stride = tensor.layout == LOWTRI_STRIDED
                               ? tensor.token_stride
                               : lowtri_shape_row_bytes(tensor.type, width);
    return (const uint8_t *)tensor.data + row * stride;
}

static bool is_set(lowtri_tensor mask, lowtri_row row, int64_t down, int64_t across) {
    return (
        (const uint8_t *)mask.data)[row.sequence * mask.batch_stride + row.head * mask.head_stride +
                                    down * mask.token_stride + across * mask.element_stride];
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
    if (call->visible.data && !is_set(call->visible, row, row.query, column)) return false;
    return !call->block_mask.data ||
           is_set(call->block_mask, row, row.query / call->block_rows, column / call->block_keys);
}

/* Workloads keep scores far too small to overflow a double, so no maximum is subtracted. */
static void attend_row(const lowtri_attention *call, int64_t flat_row, double *out) {
    const lowtri_row row = {.sequence = flat_row / call->queries / call->heads,
                            .head = flat_row / call->queries % call->heads,
                            .query = flat_row % call->queries};
    const int64_t kv_head = flat_row / call->queries / (call->heads / call->kv_heads);
    double q[LOWTRI_MAX_WIDTH], total = 0;
    for (int64_t i = 0; i < call->width; i++)
        q[i] = element(row_of(call->q, flat_row, call->width), call->q.type, i);
    for (int64_t column = 0; column < call->keys; column++) {
        if (!is_visible(call, row, column)) continue;
        const uint8_t *k = row_of(call->k, kv_head * call->keys + column, call->width);
        const uint8_t *v = row_of(call->v, kv_head * call->keys + column, call->value_width);
        double score = 0;
        for (int64_t i = 0; i < call->width; i++) score += q[i] * element(k, call->k.type, i);
        score /= sqrt((double)call->width);
        const double weight =
            exp(call->softcap ? call->softcap * tanh(score / call->softcap) : score);
        total += weight;
        for (int64_t i = 0; i < call->value_width; i++)
            out[i] += weight * element(v, call->v.type, i);
    }
    for (int64_t i = 0; total > 0 && i < call->value_width; i++) out[i] /= total;
}

double lowtri_sampled_error(const lowtri_attention *call) {
    const int64_t rows = call->batch * call->heads * call->queries;
    uint64_t state = 0;
    double error_squared = 0, size_squared = 0;
    for (int sample = 0; sample < SAMPLED_ROWS; sample++) {
        /* Not the first row: it sees one key, and its size would drown the error of the rest. */
        const int64_t row = sample == 0 ? rows - 1 : random_below(&state, rows);
        const uint8_t *out = row_of(call->out, row, call->value_width);
        double exact[LOWTRI_MAX_WIDTH] = {0};
        attend_row(call, row, exact);
        for (int64_t i = 0; i < call->value_width; i++) {
            const double difference = element(out, call->out.type, i) - exact[i];
            error_squared += difference * difference;
            size_squared += exact[i] * exact[i];
        }
    }
    return error_squared == 0 ? 0 : sqrt(error_squared / size_squared);
}

double lowtri_error_bound(const lowtri_attention *call) {
    static const double by_type[] = {
        [LOWTRI_F32] = 2e-6, [LOWTRI_F16] = 5e-4, [LOWTRI_BF16] = 5e-3};
    if (call->precision == LOWTRI_PRECISION_FAST) return 1e-2;
    /* The bounds are stated up to 8k keys. Past that, f32 sums drift as a random walk. */
    return fmax(by_type[call->q.type], by_type[LOWTRI_F32] * sqrt((double)call->keys / 8192));
}

lowtri_status lowtri_check_call(lowtri_context *context, const lowtri_attention *call,
                                const struct tiling *tiling, lowtri_error *error) {
    const int64_t elements = call->batch * call->heads * call->queries * call->value_width;
    /* All ones is NaN in every output type. */
    memset((void *)call->out.data, 0xff, (size_t)lowtri_shape_row_bytes(call->out.type, elements));
    TRY(lowtri_attend_steered(context, call, &(struct steering){.tiling = tiling}, error));
    for (int64_t i = 0; i < elements; i++) {
        if (!isfinite(element(call->out.data, call->out.type, i)))
            return REFUSE(error, "wrong output: element %lld is not finite", (long long)i);
    }
    const double found = lowtri_sampled_error(call), bound = lowtri_error_bound(call);
    if (!(found <= bound))
        return REFUSE(error, "wrong output: its error against float64 is %.2g, above %.2g", found,
                      bound);
    return LOWTRI_OK;
}
