#include "bench/report/context_view.h"

#include "dispatch/api/context_state.h"

const char *lowtri_view_cpu_model(const lowtri_context *context) {
    return context->topology.cpu_model;
}

struct tiling lowtri_view_default_tiling(const lowtri_context *context,
                                         const struct problem *problem) {
    return lowtri_default_tiling(context, problem);
}
