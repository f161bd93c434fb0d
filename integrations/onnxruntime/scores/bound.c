/* By Cauchy and Schwarz, no product passes the longest query's norm times the longest key's. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "scores/terms.h"

typedef float quad __attribute__((vector_size(4 * sizeof(float))));

/* Rows are visited in the order of memory: a line is a head's tokens, or a token's heads. */
struct norm_scan {
    const lowtri_tensor *tensor;
    int64_t lines, line_stride, rows, row_stride, width;
    _Atomic uint32_t largest_bits; /* squares order as their bits do, with NaN above infinity */
};

static float squared_norm(const char *row, int64_t width, int64_t stride) {
    quad sums = {0};
    int64_t i = 0;
    for (; stride == sizeof(float) && i + 8 <= width; i += 8) {
        quad low, high;
        memcpy(&low, row + i * stride, sizeof low);
        memcpy(&high, row + i * stride + sizeof low, sizeof high);
        sums += low * low + high * high;
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; i < width; i++) {
        const float element = *(const float *)(row + i * stride);
        sum += element * element;
    }
    return sum;
}

static void scan_lines(void *work, int64_t begin, int64_t end) {
    struct norm_scan *scan = work;
    uint32_t largest = 0;
    for (int64_t line = begin; line < end; line++) {
        const char *row = row_of(scan->tensor, line / scan->lines, 0, 0);
        row += line % scan->lines * scan->line_stride;
        for (int64_t i = 0; i < scan->rows; i++, row += scan->row_stride) {
            const float square = squared_norm(row, scan->width, scan->tensor->element_stride);
            uint32_t bits;
            memcpy(&bits, &square, sizeof bits);
            largest = bits > largest ? bits : largest;
        }
    }
    uint32_t seen = atomic_load(&scan->largest_bits);
    while (seen < largest && !atomic_compare_exchange_weak(&scan->largest_bits, &seen, largest)) {
    }
}

static double largest_norm(struct run *run, const lowtri_tensor *tensor, int64_t batch,
                           int64_t heads, int64_t tokens, int64_t width) {
    const bool by_token = tensor->head_stride < tensor->token_stride;
    struct norm_scan scan = {
        .tensor = tensor,
        .lines = by_token ? tokens : heads,
        .line_stride = by_token ? tensor->token_stride : tensor->head_stride,
        .rows = by_token ? heads : tokens,
        .row_stride = by_token ? tensor->head_stride : tensor->token_stride,
        .width = width,
    };
    run_ranges(run, batch * scan.lines, scan.rows * width, scan_lines, &scan);
    const uint32_t bits = atomic_load(&scan.largest_bits);
    float square;
    memcpy(&square, &bits, sizeof square);
    return sqrt(square + 0x1p-110); /* for the squares that underflowed */
}

double bound_products(struct run *run, const lowtri_attention *call) {
    const double q =
        largest_norm(run, &call->q, call->batch, call->heads, call->queries, call->width);
    const double k =
        largest_norm(run, &call->k, call->batch, call->kv_heads, call->keys, call->width);
    /* A weight of zero would still pass on a value that is not finite. */
    const double v =
        largest_norm(run, &call->v, call->batch, call->kv_heads, call->keys, call->value_width);
    const double rounding = 1 + 0x1p-10;
    return isfinite(q + k + v) ? fabsf(call->scale) * q * k * rounding : INFINITY;
}
