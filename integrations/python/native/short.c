#include "short.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "kernels/contract/arena.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/range.h"
#include "kernels/contract/softmax_state.h"
#include "openmp.h"

enum {
    WORKER_WORK = 50000, /* multiply-adds that take as long as waking a thread does */
    ROW_WORK = 300,
    FEW_PAIRS = 512, /* in a whole call, whose cost is then mostly the library's planning */
};

static int64_t reached_keys(const lowtri_attention *call) {
    return call->causal ? min64(call->queries, call->keys) : call->keys;
}

bool lowtri_is_short(const lowtri_attention *call, bool is_backward) {
    const int64_t keys = reached_keys(call), width = max64(call->width, call->value_width);
    if (call->heads % call->kv_heads || !isfinite(call->scale) || width > LOWTRI_MAX_WIDTH)
        return false;
    const int64_t rows = call->queries * (call->heads / call->kv_heads);
    const bool is_f32 = call->q.type == LOWTRI_F32;
    if (rows <= FEW_PAIRS / (is_f32 ? 1 : 2) / keys / call->kv_heads / call->batch) return true;
    if (is_f32 && keys == 1) return true;
    if (is_backward) return rows <= (is_f32 ? 144 : 32) / keys && keys <= 20;
    return rows <= (is_f32 ? 64 : 16) / keys;
}

/* ---- Rows ------------------------------------------------------------------------------------ */

typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));

static float dot(const float *one, const float *other, int64_t width) {
    eight sums = {0};
    int64_t i = 0;
    for (; i + 8 <= width; i += 8) sums += *(const eight *)(one + i) * *(const eight *)(other + i);
    const four halves = ((const four *)&sums)[0] + ((const four *)&sums)[1];
    float sum = (halves[0] + halves[2]) + (halves[1] + halves[3]);
    for (; i < width; i++) sum += one[i] * other[i];
    return sum;
}

static void add_scaled(float *sum, float factor, const float *row, int64_t width) {
    int64_t i = 0;
    for (; i + 8 <= width; i += 8) *(eight *)(sum + i) += factor * *(const eight *)(row + i);
    for (; i < width; i++) sum[i] += factor * row[i];
}

struct place {
    int64_t sequence, head, token;
};

static char *row_at(const lowtri_tensor *tensor, struct place at) {
    return (char *)tensor->data + at.sequence * tensor->batch_stride +
           at.head * tensor->head_stride + at.token * tensor->token_stride;
}

/* ---- Heads ----------------------------------------------------------------------------------- */

struct work {
    const struct kernel_set *kernels;
    const lowtri_attention *call;
    const lowtri_gradients *gradients;
    int64_t keys, step, workers; /* `step` floats, in whole vectors, hold a row of scratch */
    float scale;
    atomic_bool lacks_memory;
};

/* One worker's scratch, and the K and V of the head that it is on. */
struct head {
    const float **k, **v;
    float *k_copy, *v_copy, *d_k, *d_v;
    float *q, *d_out, *sum, *bias, *weights, *d_weights;
};

/* In place if it lies there as floats, and else in `copy`. */
static const float *read_row(const struct work *work, const lowtri_tensor *tensor, struct place at,
                             int64_t width, float *copy) {
    const char *row = row_at(tensor, at);
    if (tensor->type == LOWTRI_F32 && tensor->element_stride == sizeof(float))
        return (const float *)row;
    work->kernels->widen_row(copy, tensor, row, width);
    return copy;
}

static void write_row(const struct work *work, const lowtri_tensor *tensor, struct place at,
                      int64_t width, const float *floats) {
    work->kernels->narrow_row(row_at(tensor, at), tensor, floats, width);
}

/* Fills the weights of the first `keys` keys, and returns the LSE. A hidden key is never read. */
static float weigh(const struct work *work, const struct head *head, struct place at,
                   const float *q, int64_t keys) {
    const lowtri_attention *call = work->call;
    const float *bias = call->bias.data ? read_row(work, &call->bias, at, keys, head->bias) : NULL;
    const char *visible = call->visible.data ? row_at(&call->visible, at) : NULL;
    float *weights = head->weights, top = -INFINITY, total = 0;
    for (int64_t j = 0; j < keys; j++) {
        const float added = bias ? bias[j] : 0;
        const bool hides =
            added == -INFINITY || (visible && !visible[j * call->visible.element_stride]);
        weights[j] = hides ? -INFINITY : dot(q, head->k[j], call->width) * work->scale + added;
        top = weights[j] > top ? weights[j] : top;
    }
    if (top == -INFINITY) top = 0;
    for (int64_t j = 0; j < keys; j++) {
        const float gap = weights[j] - top; /* from -87 down, a weight would be subnormal */
        total += weights[j] = gap < -87 ? 0 : expf(gap);
    }
    const float share = total == 0 ? 0 : 1 / total;
    for (int64_t j = 0; j < keys; j++) weights[j] = weights[j] == 0 ? 0 : weights[j] * share;
    return call->lse && !work->gradients ? top + logf(total) : 0;
}

static void attend_row(const struct work *work, const struct head *head, struct place at,
                       const float *q, int64_t keys) {
    const lowtri_attention *call = work->call;
    const float lse = weigh(work, head, at, q, keys);
    if (call->lse)
        call->lse[(at.sequence * call->heads + at.head) * call->queries + at.token] = lse;
    for (int64_t j = 0; j < keys; j++) {
        if (head->weights[j] != 0)
            add_scaled(head->sum, head->weights[j], head->v[j], call->value_width);
    }
    write_row(work, &call->out, at, call->value_width, head->sum);
}

static void differentiate_row(const struct work *work, const struct head *head, struct place at,
                              const float *q, int64_t keys) {
    const int64_t width = work->call->width, value_width = work->call->value_width;
    const float *d_out = read_row(work, &work->gradients->d_out, at, value_width, head->d_out);
    const float *weights = head->weights;
    weigh(work, head, at, q, keys);
    float mean = 0;
    for (int64_t j = 0; j < keys; j++) {
        head->d_weights[j] = weights[j] == 0 ? 0 : dot(d_out, head->v[j], value_width);
        mean += weights[j] * head->d_weights[j];
    }
    for (int64_t j = 0; j < keys; j++) {
        if (weights[j] == 0) continue;
        const float d_score = weights[j] * (head->d_weights[j] - mean) * work->scale;
        add_scaled(head->sum, d_score, head->k[j], width);
        add_scaled(head->d_k + j * work->step, d_score, q, width);
        add_scaled(head->d_v + j * work->step, weights[j], d_out, value_width);
    }
    write_row(work, &work->gradients->d_q, at, width, head->sum);
}

static void clear(const struct work *work, float *rows, int64_t count) {
    memset(rows, 0, (size_t)(count * work->step) * sizeof *rows);
}

static void write_key_gradients(const struct work *work, const struct head *head, struct place at) {
    const lowtri_attention *call = work->call;
    clear(work, head->sum, 1); /* for the keys that no row reaches */
    for (at.token = 0; at.token < call->keys; at.token++) {
        const bool is_reached = at.token < work->keys;
        write_row(work, &work->gradients->d_k, at, call->width,
                  is_reached ? head->d_k + at.token * work->step : head->sum);
        write_row(work, &work->gradients->d_v, at, call->value_width,
                  is_reached ? head->d_v + at.token * work->step : head->sum);
    }
}

static void run_head(const struct work *work, const struct head *head, struct place kv) {
    const lowtri_attention *call = work->call;
    for (kv.token = 0; kv.token < work->keys; kv.token++) {
        const int64_t j = kv.token;
        head->k[j] = read_row(work, &call->k, kv, call->width, head->k_copy + j * work->step);
        head->v[j] = read_row(work, &call->v, kv, call->value_width, head->v_copy + j * work->step);
    }
    if (work->gradients) {
        clear(work, head->d_k, work->keys);
        clear(work, head->d_v, work->keys);
    }
    const int64_t group = call->heads / call->kv_heads;
    struct place at = {.sequence = kv.sequence};
    for (at.head = kv.head * group; at.head < (kv.head + 1) * group; at.head++) {
        for (at.token = 0; at.token < call->queries; at.token++) {
            const float *q = read_row(work, &call->q, at, call->width, head->q);
            const int64_t keys = call->causal ? min64(at.token + 1, work->keys) : work->keys;
            clear(work, head->sum, 1);
            if (work->gradients)
                differentiate_row(work, head, at, q, keys);
            else
                attend_row(work, head, at, q, keys);
        }
    }
    if (work->gradients) write_key_gradients(work, head, kv);
}

static struct head lay_out(const struct work *work, struct arena *arena) {
    const size_t row = (size_t)work->step * sizeof(float), keys = (size_t)work->keys;
    const size_t scores = (size_t)round_up(work->keys, MAX_LANES) * sizeof(float);
    struct head head;
    head.k = (const float **)arena_take(arena, keys * sizeof *head.k);
    head.v = (const float **)arena_take(arena, keys * sizeof *head.v);
    head.k_copy = arena_take(arena, keys * row);
    head.v_copy = arena_take(arena, keys * row);
    head.d_k = arena_take(arena, work->gradients ? keys * row : 0);
    head.d_v = arena_take(arena, work->gradients ? keys * row : 0);
    head.q = arena_take(arena, row);
    head.d_out = arena_take(arena, row);
    head.sum = arena_take(arena, row);
    head.bias = arena_take(arena, scores);
    head.weights = arena_take(arena, scores);
    head.d_weights = arena_take(arena, scores);
    return head;
}

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((flatten, target_clones("avx2", "default"))) /* both give the same bits */
#endif
static void
run_share(void *shared, int64_t worker) {
    IN_OUR_FLOAT_MODE;
    struct work *work = shared;
    struct arena needs = {0};
    lay_out(work, &needs);
    char *memory = malloc(needs.used + CACHE_LINE);
    if (!memory) {
        work->lacks_memory = true;
        return;
    }
    struct arena arena = {.memory = align_to_line(memory)};
    const struct head head = lay_out(work, &arena);
    const int64_t kv_heads = work->call->kv_heads, all = work->call->batch * kv_heads;
    for (int64_t i = all * worker / work->workers; i < all * (worker + 1) / work->workers; i++)
        run_head(work, &head, (struct place){.sequence = i / kv_heads, .head = i % kv_heads});
    free(memory);
}

bool lowtri_attend_short(const lowtri_context *context, const lowtri_attention *call,
                         const lowtri_gradients *gradients) {
    struct work work = {
        .kernels = lowtri_context_kernels(context),
        .call = call,
        .gradients = gradients,
        .keys = reached_keys(call),
        .step = round_up(max64(call->width, call->value_width), MAX_LANES),
        .scale = call->has_scale ? call->scale : 1 / sqrtf((float)call->width),
    };
    const int64_t row_work = (gradients ? 5 : 2) * work.keys * work.step + ROW_WORK;
    const int64_t rows = call->batch * call->heads * call->queries;
    const int64_t useful = min64(rows * row_work / WORKER_WORK, call->batch * call->kv_heads);
    work.workers = max64(min64(useful, call->threads), 1);
    lowtri_run_on_openmp(call->threads, work.workers, run_share, &work);
    return !work.lacks_memory;
}
