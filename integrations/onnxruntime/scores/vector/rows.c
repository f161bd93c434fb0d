/* A row's terms, its softmax and its output. Lanes run along the keys. */
#include <math.h>

#include "kernels/contract/float_mode.h"
#include "kernels/contract/range.h"
#include "kernels/softmax/transcendental.h"
#include "partial.h"
#include "scores/steps.h"
#include "scores/vector/product.h"

enum {
    MOST_DOTTED_QUERIES = 6,
    MOST_DOTTED_TAIL = LANES / 4,
    FEWEST_TURNED_KEYS = 4 * LANES,
    TERM_LEAD = 2048, /* the bytes by which masks are prefetched */
};

/* Under this size, the order of two additions changes a score by less than 2^-16. */
static const float moderate = 256;

INLINE vec choose(vec_i32 condition, vec chosen, vec otherwise) {
    return (vec)vec_select(condition, (vec_u32)chosen, (vec_u32)otherwise);
}

INLINE vec_i32 lanes_before(int64_t count) {
    return (vec_i32)vec_lane_numbers() < (int32_t)count;
}

/* -inf in the lanes past the last key. */
INLINE vec of_keys(vec x, int64_t count) {
    if (count == LANES) return x;
    return choose(lanes_before(count), x, vec_splat(-INFINITY));
}

/* ---- Terms ---- */

INLINE vec load_entries(const struct term *term, const char *row, int64_t key, int64_t count,
                        int64_t bytes) {
    const int64_t stride = term->entries.element_stride;
    if (count == LANES) __builtin_prefetch(row + key * bytes + TERM_LEAD);
    if (stride == bytes && count * bytes == sizeof(vec)) return vec_load(row + key * bytes);
    if (stride == bytes) return vec_load_bytes(row + key * bytes, count * bytes);
    char entries[sizeof(vec)] = {0};
    for (int64_t i = 0; i < count; i++)
        memcpy(entries + i * bytes, row + (key + i) * stride, bytes);
    return vec_load(entries);
}

INLINE vec load_addends(const struct term *term, const char *row, int64_t key, int64_t count) {
    return load_entries(term, row, key, count, sizeof(float));
}

INLINE vec_i32 load_filled(const struct term *term, const char *row, int64_t key, int64_t count) {
    const vec bytes = load_entries(term, row, key, count, 1);
    const vec_i32 is_false = vec_load_i8((const char *)&bytes) == 0;
    return term->kind == FILL_WHERE_FALSE ? is_false : ~is_false;
}

/* A row, and where its entries of each term start. */
struct term_row {
    const struct term *terms;
    int count;
    const char *entries[MAX_TERMS];
};

INLINE void locate_terms(const struct scored_call *scored, int64_t batch, int64_t head,
                         int64_t query, struct term_row *row) {
    row->terms = scored->terms;
    row->count = scored->term_count;
    UNROLLED for (int i = 0; i < MAX_TERMS; i++) row->entries[i] =
        i < row->count ? row_of(&row->terms[i].entries, batch, head, query) : NULL;
}

INLINE vec apply_terms(const struct term_row *row, vec scores, int64_t key, int64_t count) {
    UNROLLED for (int i = 0; i < MAX_TERMS; i++) {
        if (i == row->count) break;
        const struct term *term = &row->terms[i];
        scores = term->kind == ADD_BIAS ? scores + load_addends(term, row->entries[i], key, count)
                                        : choose(load_filled(term, row->entries[i], key, count),
                                                 vec_splat(term->fill), scores);
    }
    return of_keys(scores, count);
}

struct highest {
    vec bias, misstated;
};

INLINE vec fold_terms(const struct term_row *row, int64_t key, int64_t count, struct highest *top) {
    vec bias = vec_zero();
    vec_i32 is_filled = {0}, is_reordered = {0};
    UNROLLED for (int i = 0; i < MAX_TERMS; i++) {
        if (i == row->count) break;
        const struct term *term = &row->terms[i];
        if (term->kind == ADD_BIAS) {
            const vec addend = load_addends(term, row->entries[i], key, count);
            is_reordered |=
                (bias != 0) & (addend != 0) & (vec_abs(bias) + vec_abs(addend) >= moderate);
            bias += addend;
        } else {
            const vec_i32 fills = load_filled(term, row->entries[i], key, count);
            is_filled |= fills;
            bias = choose(fills, vec_splat(term->fill), bias);
        }
    }
    const vec hidden = vec_splat(-INFINITY);
    const vec number = choose(bias < INFINITY, bias, -hidden); /* a maximum may drop NaN */
    top->misstated =
        vec_max(top->misstated, of_keys(choose(is_filled | is_reordered, number, hidden), count));
    bias = choose(is_filled, hidden, bias);
    top->bias = vec_max(top->bias, of_keys(bias, count));
    return bias;
}

static float fold_row(const struct scored_call *scored, int64_t batch, int64_t head, int64_t query,
                      float *bias) {
    struct term_row row;
    locate_terms(scored, batch, head, query, &row);
    const int64_t keys = scored->call.keys, tail = keys % LANES, whole = keys - tail;
    struct highest top = {vec_splat(-INFINITY), vec_splat(-INFINITY)};
    for (int64_t key = 0; key < whole; key += LANES)
        vec_store(bias + key, fold_terms(&row, key, LANES, &top));
    if (tail)
        vec_store_bytes(bias + whole, fold_terms(&row, whole, tail, &top), tail * sizeof(float));
    const float misstated = vec_reduce_max(top.misstated);
    if (misstated == -INFINITY || misstated + VANISHING_GAP < vec_reduce_max(top.bias))
        return misstated;
    for (int64_t key = 0; key < keys; key++) bias[key] = -INFINITY;
    return INFINITY;
}

/* ---- A block ---- */

/* An odd number of vectors, so that rows do not crowd into a few of the cache's sets. */
static int64_t row_floats(int64_t count) {
    return (divide_up(count, LANES) | 1) * LANES;
}

/* Dots take the keys that tiles would waste their lanes or their packing on. */
INLINE void multiply_keys(const lowtri_attention *call, struct matrix_product *product) {
    const int64_t keys = call->keys, tail = keys % LANES;
    if (product->left_stride == sizeof(float) && product->depth_stride == sizeof(float))
        product->columns -= call->queries <= MOST_DOTTED_QUERIES ? keys
                            : tail <= MOST_DOTTED_TAIL           ? tail
                                                                 : 0;
    if (product->depth == 0) product->columns = 0;
    if (product->columns) multiply_by_tiles(product);
    product->right += product->columns * product->column_stride;
    product->results += product->columns;
    product->columns = keys - product->columns;
    if (product->columns) multiply_by_dots(product);
}

/* Narrow heads would leave most lanes idle, so they are transposed first. */
INLINE bool is_turned(const lowtri_attention *call, const lowtri_tensor *tensor, int64_t width) {
    return 0 < width && width < LANES && tensor->element_stride == sizeof(float) &&
           call->keys >= FEWEST_TURNED_KEYS;
}

/* Transposes one head of K or V into `turned`, and points it there. */
INLINE void turn_head(lowtri_tensor *head, int64_t keys, int64_t width, float *turned) {
    const int64_t stride = row_floats(keys);
    turn_rows(turned, stride, head->data, head->token_stride, keys, width);
    head->data = turned;
    head->token_stride = sizeof(float);
    head->element_stride = stride * (int64_t)sizeof(float);
}

INLINE void multiply_values(const struct matrix_product *product) {
    if (product->depth_stride == sizeof(float) && product->columns < LANES)
        multiply_by_dots(product);
    else if (product->rows == 1 && product->columns <= LANES &&
             product->column_stride == sizeof(float))
        multiply_into_one_vector(product);
    else
        multiply_by_tiles(product);
}

/* Turns products into scores, and returns the highest. */
INLINE float score_row(const struct scored_call *scored, int64_t batch, int64_t head, int64_t query,
                       float *scores) {
    struct term_row row;
    locate_terms(scored, batch, head, query, &row);
    const int64_t keys = scored->call.keys;
    const float scale = scored->call.scale;
    vec top = vec_splat(-INFINITY);
    int64_t key = 0;
    for (; key + LANES <= keys; key += LANES) {
        const vec x = apply_terms(&row, vec_load(scores + key) * scale, key, LANES);
        vec_store(scores + key, x);
        top = vec_max(top, x);
    }
    if (key < keys) {
        const vec x = apply_terms(&row, vec_load(scores + key) * scale, key, keys - key);
        vec_store(scores + key, x);
        top = vec_max(top, x);
    }
    return vec_reduce_max(top);
}

/* Turns scores into weights, and returns their sum. */
INLINE float weigh_row(float *scores, int64_t keys, float top) {
    vec sum = vec_zero();
    for (int64_t key = 0; key < keys; key += LANES) {
        const vec weights = vec_exp(vec_load(scores + key) - top);
        vec_store(scores + key, weights);
        sum += weights;
    }
    return vec_reduce_sum(sum);
}

/* Returns zeros if all of it is finite, and else some NaN. */
INLINE vec write_row(const lowtri_attention *call, char *out, const float *values, float factor) {
    const int64_t width = call->value_width, stride = call->out.element_stride;
    vec check = vec_zero();
    for (int64_t column = 0; column < width; column += LANES, out += LANES * stride) {
        const vec x = vec_load(values + column) * factor;
        const int64_t count = min64(width - column, LANES);
        check += choose(lanes_before(count), x * 0, vec_zero());
        if (stride != sizeof(float))
            for (int64_t i = 0; i < count; i++) *(float *)(out + i * stride) = x[i];
        else if (count == LANES)
            vec_store(out, x);
        else
            vec_store_bytes(out, x, count * stride);
    }
    return check;
}

/* The softmax leaves memory idle, so it fetches what the next products will need. */
INLINE void prefetch_row(const lowtri_tensor *tensor, int64_t batch, int64_t head, int64_t token,
                         int64_t width) {
    prefetch_bytes(row_of(tensor, batch, head, token),
                   min64(width, PACKED_DEPTH) * (int64_t)sizeof(float));
}

static int64_t scratch_floats(const lowtri_attention *call, int64_t rows) {
    const bool turns =
        is_turned(call, &call->k, call->width) || is_turned(call, &call->v, call->value_width);
    return LANES + PACKED_FLOATS + (rows + turns * LANES) * row_floats(call->keys) +
           rows * row_floats(call->value_width);
}

static bool attend_block(const struct scored_call *scored, const struct block *block,
                         float *scratch) {
    IN_OUR_FLOAT_MODE;
    const lowtri_attention *call = &scored->call;
    const int64_t rows = block->count, batch = block->batch, head = block->head;
    const int64_t kv_head = head / (call->heads / call->kv_heads);
    const int64_t score_stride = row_floats(call->keys), stride = row_floats(call->value_width);
    float *packed = scratch + -(uintptr_t)scratch % sizeof(vec) / sizeof(float);
    float *scores = packed + PACKED_FLOATS, *values = scores + rows * score_stride;
    float *turned = values + rows * stride;
    const char *left[MOST_BLOCK_ROWS];
    float tops[MOST_BLOCK_ROWS], sums[MOST_BLOCK_ROWS];
    lowtri_tensor k = call->k, v = call->v;
    k.data = row_of(&call->k, batch, kv_head, 0);
    v.data = row_of(&call->v, batch, kv_head, 0);

    for (int64_t i = 0; i < rows; i++) left[i] = row_of(&call->q, batch, head, block->queries[i]);
    if (is_turned(call, &k, call->width)) turn_head(&k, call->keys, call->width, turned);
    multiply_keys(call, &(struct matrix_product){rows, call->width, call->keys, left,
                                                 call->q.element_stride, k.data, k.element_stride,
                                                 k.token_stride, scores, score_stride, packed});

    for (int64_t i = 0; i < rows; i++) {
        prefetch_row(&call->v, batch, kv_head, i, call->value_width);
        prefetch_row(&call->out, batch, head, block->queries[i], call->value_width);
        tops[i] = score_row(scored, batch, head, block->queries[i], scores + i * score_stride);
    }
    for (int64_t i = 0; i < rows; i++) {
        prefetch_row(&call->q, batch, head + 1, i, call->width);
        prefetch_row(&call->k, batch, kv_head + 1, i, call->width);
        sums[i] = weigh_row(scores + i * score_stride, call->keys, tops[i]);
        left[i] = (const char *)(scores + i * score_stride);
    }
    if (rows > 1 && is_turned(call, &v, call->value_width)) /* one row does not repay it */
        turn_head(&v, call->keys, call->value_width, turned);
    multiply_values(&(struct matrix_product){rows, call->keys, call->value_width, left,
                                             sizeof(float), v.data, v.token_stride,
                                             v.element_stride, values, stride, packed});

    vec check = vec_zero();
    for (int64_t i = 0; i < rows; i++) {
        const bool is_zero = !call->keys || (scored->zeroes_nan && isnan(sums[i]));
        if (is_zero) memset(values + i * stride, 0, stride * sizeof(float));
        const vec own = write_row(call, row_of(&call->out, batch, head, block->queries[i]),
                                  values + i * stride, is_zero ? 1 : 1 / sums[i]);
        if (tops[i] != -INFINITY) check += own + sums[i] * 0;
    }
    return isnan(vec_reduce_sum(check));
}

const struct vector_steps steps PER_SIMD(steps) = {scratch_floats, attend_block, fold_row};
