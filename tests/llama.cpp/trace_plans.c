/* Linked with --wrap, this writes to stderr what the hook asks of lowtri's planner. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "lowtri.h"

__typeof__(lowtri_plan_size) __real_lowtri_plan_size, __wrap_lowtri_plan_size;
__typeof__(lowtri_plan_init) __real_lowtri_plan_init, __wrap_lowtri_plan_init;

lowtri_status __wrap_lowtri_plan_size(const lowtri_context *context, const lowtri_attention *call,
                                      int64_t workers, size_t *bytes, lowtri_error *error) {
    (void)fputs("sized\n", stderr);
    return __real_lowtri_plan_size(context, call, workers, bytes, error);
}

lowtri_status __wrap_lowtri_plan_init(const lowtri_context *context, const lowtri_attention *call,
                                      int64_t workers, void *memory, size_t bytes,
                                      lowtri_plan **plan, lowtri_error *error) {
    const lowtri_status status =
        __real_lowtri_plan_init(context, call, workers, memory, bytes, plan, error);
    if (status != LOWTRI_OK) return status;
    lowtri_counts counts = {.size = sizeof counts};
    if (lowtri_count((lowtri_context *)context, call, &counts, NULL) != LOWTRI_OK) abort();
    (void)fprintf(stderr,
                  "{\"hint\": %" PRId64 ", \"allowed\": %" PRId64 ", \"computed\": %" PRId64
                  ", \"shared\": %" PRId64 "}\n",
                  call->most_visible_keys, counts.allowed_pairs, counts.computed_pairs,
                  counts.shared_pairs);
    return status;
}
