/* A shape with seeded data, ready to run. */
#ifndef LOWTRI_MEASURE_SHAPES_WORKLOAD_H
#define LOWTRI_MEASURE_SHAPES_WORKLOAD_H

#include "measure/shapes/shape.h"

/* A decoding workload rotates through copies of its cache, as a model does through its layers,
 * until it has read this much. */
#define ROTATION_BYTES ((int64_t)256 << 20)

struct workload {
    struct shape shape;
    lowtri_attention call; /* on the first cache; `threads` and further rules may be set here */
    char *caches;          /* `cache_count` equal copies of K then V, `cache_bytes` apart */
    int64_t cache_count, cache_bytes;
    int64_t next_cache;
};

/* The memory that lowtri_workload_create would take. */
double lowtri_workload_bytes(const struct shape *shape);

/* Refuses an invalid shape, or one that needs more memory than is available, allocating nothing. */
lowtri_status lowtri_workload_validate(const struct shape *shape, lowtri_error *error);

/* Inputs have mean 0 and variance 1 before they are rounded to their type. It is one of `sharers`
 * workloads that take turns, and so rotate through that memory together. */
lowtri_status lowtri_workload_create(const lowtri_context *context, const struct shape *shape,
                                     int sharers, struct workload *workload, lowtri_error *error);
void lowtri_workload_destroy(struct workload *workload);

/* Points `call`, which is the workload's own or a variant of it, at the next cache. */
void lowtri_workload_rotate(struct workload *workload, lowtri_attention *call);

/* Rotates the workload's own call and runs it. With no tiling, the context chooses. */
lowtri_status lowtri_workload_run(struct workload *workload, lowtri_context *context,
                                  const struct tiling *tiling, lowtri_error *error);

#endif
