/* One attention problem to time, and the benchmark suite.
 *
 * The headers of this folder are C. From C++, include them inside extern "C". */
#ifndef LOWTRI_MEASURE_SHAPE_H
#define LOWTRI_MEASURE_SHAPE_H

#include <stdbool.h>

#include "dispatch/profile/tiling.h"
#include "lowtri.h"

/* Unlike a call, a shape has no defaults: every extent is given. */
struct shape {
    const char *name; /* in the suite; otherwise it may be NULL */
    int64_t batch, heads, kv_heads;
    int64_t queries, keys;
    int64_t width, value_width;
    lowtri_type query_type; /* of the output too */
    lowtri_type key_type;   /* of V too */
    lowtri_precision precision;
    bool causal;
    bool value_in_key; /* V is the first `value_width` elements of K, as in a latent cache */
    int64_t window;    /* the keys that a row sees, its own included; zero is off */
    int64_t chunk;     /* zero is off */
    float softcap;     /* zero is off */
};

/* Up to this many queries is decoding, whose K and V come from memory and not from a CPU cache. */
enum { DECODE_QUERIES = 8 };

enum { SUITE_SIZE = 9 };
extern const struct shape lowtri_suite[SUITE_SIZE]; /* causal, f32, batch 1 */

/* "f32", "f16", "bf16", "q8_0", "q4_0" or "fp8". `source` is the flag, for the message. */
const char *lowtri_shape_type_name(lowtri_type type);
lowtri_status lowtri_shape_parse_type(const char *name, const char *source, lowtri_type *type,
                                      lowtri_error *error);

/* The bytes of one token of one head. */
int64_t lowtri_shape_row_bytes(lowtri_type type, int64_t width);

/* Refuses what lowtri_attend would: extents out of range, or types that do not fit them. */
lowtri_status lowtri_shape_validate(const struct shape *shape, lowtri_error *error);

/* The shape as a call with no data, which is enough for lowtri_count. */
lowtri_attention lowtri_shape_call(const struct shape *shape);

/* What the planner would make of one of its sequences. */
struct problem lowtri_shape_problem(const struct shape *shape);

/* 2 * (width + value_width) for each visible pair. */
double lowtri_shape_flops(const struct shape *shape);

/* The bytes of K and V that some row sees. */
double lowtri_shape_cache_bytes(const struct shape *shape);

#endif
