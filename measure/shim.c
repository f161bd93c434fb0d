/* What Python needs beyond the plain functions of this folder, which the module exports too. It
 * keeps its copy of the library to itself, so that it can share a process with others. It is never
 * installed. */
#include <math.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "measure/check/check.h"
#include "measure/shapes/workload.h"
#include "measure/timing/probe.h"
#include "measure/timing/rounds.h"

const int64_t lowtri_shim_max_step_queries = MAX_STEP_QUERIES;
const int64_t lowtri_shim_rotation_bytes = ROTATION_BYTES;
const int64_t lowtri_shim_type_count = TYPE_COUNT, lowtri_shim_suite_size = SUITE_SIZE;
const int64_t lowtri_shim_cache_types = CACHE_TYPES, lowtri_shim_float_types = FLOAT_TYPES;
const int64_t lowtri_shim_suite_types = SUITE_TYPES;

/* Returns its name. */
const char *lowtri_shim_type(lowtri_type type, int64_t *unit_elements) {
    *unit_elements = format_of(type).unit_elements;
    return format_of(type).name;
}

/* Returns its name. The fields are those of Shape, in bench/peers/native.py. */
const char *lowtri_shim_suite_row(int index, int64_t *fields) {
    const struct shape *row = &lowtri_suite[index];
    const int64_t latent_width = row->value_in_key ? row->value_width : 0;
    const bool is_token_major = row->query_layout == LOWTRI_TOKEN_MAJOR;
    const int64_t values[] = {row->heads,  row->kv_heads, row->width,    row->queries,
                              row->keys,   row->window,   latent_width,  row->batch,
                              row->causal, row->has_bias, is_token_major};
    memcpy(fields, values, sizeof values);
    return row->name;
}

/* From the environment, as the Python package's is. */
lowtri_status lowtri_shim_open(lowtri_context **context, lowtri_error *error) {
    return lowtri_context_create(NULL, context, error);
}

double lowtri_shim_peak(lowtri_context *context, bool allows_bf16_dot, double seconds) {
    return lowtri_probe_best_peak(context, lowtri_context_threads(context),
                                  lowtri_context_kernels(context), allows_bf16_dot, seconds);
}

double lowtri_shim_read(lowtri_context *context, const void *data, int64_t bytes) {
    return lowtri_probe_read(context, lowtri_context_threads(context), &(struct span){data, bytes},
                             1);
}

/* The plan and all its scratch, which is everything that a call uses. */
lowtri_status lowtri_shim_working_bytes(lowtri_context *context, const lowtri_attention *call,
                                        size_t *bytes, lowtri_error *error) {
    return lowtri_plan_size(context, call, lowtri_context_threads(context), bytes, error);
}

/* The median seconds of one call on the same cache over and over, with no Python in between. */
lowtri_status lowtri_shim_hot_seconds(lowtri_context *context, const lowtri_attention *call,
                                      double *seconds, lowtri_error *error) {
    enum { CALLS_BETWEEN_CLOCK_READS = 100 };
    TRY(lowtri_check_call(context, call, NULL, error));
    struct turn turn;
    lowtri_begin_turn(&turn, 0, INFINITY);
    double start = 0;
    do {
        start = lowtri_now();
        for (int i = 0; i < CALLS_BETWEEN_CLOCK_READS; i++)
            TRY(lowtri_attend(context, call, error));
    } while (lowtri_add_call(&turn, lowtri_now() - start));
    *seconds = lowtri_turn_median(&turn) / CALLS_BETWEEN_CLOCK_READS;
    return LOWTRI_OK;
}
