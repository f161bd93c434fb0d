/* One attention problem to time, and the benchmark suite. */
#ifndef LOWTRI_MEASURE_SHAPES_SHAPE_H
#define LOWTRI_MEASURE_SHAPES_SHAPE_H

#include <stdbool.h>

#include "dispatch/profile/tiling.h"
#include "kernels/contract/formats.h"

/* Unlike a call, a shape has no defaults: every extent is given. */
struct shape {
    const char *name; /* in the suite; otherwise it may be NULL */
    int64_t batch, heads, kv_heads;
    int64_t queries, keys;
    int64_t width, value_width;
    lowtri_type query_type; /* of the output too */
    lowtri_type key_type;   /* of V too, unless it has its own */
    lowtri_precision precision;
    bool causal;
    bool value_in_key; /* V is the first `value_width` elements of K, as in a latent cache */
    bool has_bias;     /* a dense one for each head, as in T5; never beside a dense mask */
    int64_t window;    /* the keys that a row sees, its own included; zero is off */
    int64_t chunk;     /* zero is off */
    int64_t top_k;     /* the keys that a row picks from those that it could see; zero is off */
    float softcap;     /* zero is off */

    /* How a host lays its calls out. */
    bool has_value_type, has_dense_mask; /* that mask then spells `causal` out */
    lowtri_type value_type, mask_type;
    lowtri_layout query_layout, cache_layout;
};

static inline lowtri_type value_type_of(const struct shape *shape) {
    return shape->has_value_type ? shape->value_type : shape->key_type;
}

static inline void set_cache_type(struct shape *shape, lowtri_type type) {
    shape->key_type = type;
    shape->has_value_type = false;
}

/* Of K and V, for one token of one KV head. */
static inline int64_t token_bytes(const struct shape *shape) {
    return bytes_in(shape->key_type, shape->width) +
           (shape->value_in_key ? 0 : bytes_in(value_type_of(shape), shape->value_width));
}

/* A step of generation finds K and V in memory and not in a CPU cache, and reads an MLA model's
 * latent cache. This describes the host: which algorithm runs is the library's choice. */
enum { MAX_STEP_QUERIES = 8 };

static inline bool is_generation_step(int64_t queries) {
    return queries <= MAX_STEP_QUERIES;
}

enum {
    SUITE_SIZE = 15,
    SUITE_TYPES = FLOAT_TYPES | 1 << LOWTRI_Q8_0, /* the caches that it is timed and tuned in */
};
extern const struct shape lowtri_suite[SUITE_SIZE]; /* in f32 */

/* `name` is that of a row. */
struct shape lowtri_suite_row(const char *name);

/* Refuses what lowtri_attend would: extents out of range, or types that do not fit them. */
lowtri_status lowtri_shape_validate(const struct shape *shape, lowtri_error *error);

/* The shape as a call with no data. That is enough for lowtri_count, unless it has a `top_k`. */
lowtri_attention lowtri_shape_call(const struct shape *shape);

static inline int64_t picks_in_a_row(const struct shape *shape) {
    return shape->top_k < shape->keys ? shape->top_k : shape->keys;
}

/* Fills indices[batch][queries][picks_in_a_row] with seeded keys, spread over all that a row could
 * see. All heads share them. */
lowtri_indices lowtri_pick_keys(const struct shape *shape, int32_t *indices);

/* What the planner would make of one of its sequences. */
struct problem lowtri_shape_problem(const struct shape *shape);

/* The visible pairs of all heads: exact up to 4096 queries, and from a sample of rows beyond. */
double lowtri_shape_pairs(const struct shape *shape);

/* 2 * (width + value_width) for each visible pair. */
double lowtri_shape_flops(const struct shape *shape);

/* The bytes of K and V that some row sees. No two rows are taken to pick the same key. */
double lowtri_shape_cache_bytes(const struct shape *shape);

#endif
