/* What the peer comparison needs from C, as plain exported functions for ctypes. */
#include <stdlib.h>

#include "measure/check.h"
#include "measure/timing.h"
#include "measure/workload.h"

/* Returns the row's name, or NULL past the end of the suite. */
LOWTRI_API const char *lowtri_peers_suite_row(int index, int64_t extents[6]) {
    if (index >= SUITE_SIZE) return NULL;
    const struct shape *row = &lowtri_suite[index];
    const int64_t values[6] = {row->heads,   row->kv_heads, row->width,
                               row->queries, row->keys,     row->window};
    for (int i = 0; i < 6; i++) extents[i] = values[i];
    return row->name;
}

LOWTRI_API struct interval lowtri_peers_ratio(const double *top, const double *bottom, int rounds) {
    return lowtri_speedup(top, bottom, rounds);
}

/* From the environment, as the Python package's is. NULL on failure. */
static lowtri_context *shared_context(lowtri_error *error) {
    static lowtri_context *context;
    if (!context && lowtri_context_create(NULL, &context, error) != LOWTRI_OK) return NULL;
    return context;
}

static struct shape causal_shape(const int64_t extents[5], lowtri_type key_type) {
    return (struct shape){.batch = 1,
                          .heads = extents[0],
                          .kv_heads = extents[1],
                          .width = extents[2],
                          .value_width = extents[2],
                          .queries = extents[3],
                          .keys = extents[4],
                          .key_type = key_type,
                          .causal = true};
}

/* The plan and all its scratch, which is everything that a call uses. Negative on failure. */
LOWTRI_API int64_t lowtri_peers_working_bytes(const int64_t extents[5], int key_type, int workers,
                                              lowtri_error *error) {
    lowtri_context *context = shared_context(error);
    if (!context) return -1;
    const struct shape shape = causal_shape(extents, key_type);
    lowtri_attention call = lowtri_shape_call(&shape);
    const size_t tensor_bytes = shape.heads * shape.keys * shape.width * sizeof(float);
    char *untouched = malloc(2 * tensor_bytes);
    call.q.data = call.k.data = call.v.data = untouched;
    call.out.data = untouched ? untouched + tensor_bytes : NULL;
    size_t bytes;
    const lowtri_status status = lowtri_plan_size(context, &call, workers, &bytes, error);
    free(untouched);
    return status == LOWTRI_OK ? (int64_t)bytes : -1;
}

/* The median seconds of lowtri_attend on one cache, over and over. Negative on failure. */
LOWTRI_API double lowtri_peers_hot_seconds(const int64_t extents[5], int key_type,
                                           lowtri_error *error) {
    enum { SAMPLES = 501, CALLS = 100 };
    lowtri_context *context = shared_context(error);
    if (!context) return -1;
    const struct shape shape = causal_shape(extents, key_type);
    struct workload workload;
    if (lowtri_workload_create(context, &shape, 0, &workload, error) != LOWTRI_OK) return -1;

    double seconds[SAMPLES];
    lowtri_status status = lowtri_check_call(context, &workload.call, NULL, error);
    for (int sample = 0; sample < SAMPLES && status == LOWTRI_OK; sample++) {
        const double start = lowtri_now();
        for (int i = 0; i < CALLS; i++) status = lowtri_attend(context, &workload.call, error);
        seconds[sample] = (lowtri_now() - start) / CALLS;
    }
    lowtri_workload_destroy(&workload);
    return status == LOWTRI_OK ? lowtri_quantile(seconds, SAMPLES, 0.5) : -1;
}
