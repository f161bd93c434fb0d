/* What the report needs from inside a context, whose C11 atomics C++17 cannot parse. */
#ifndef LOWTRI_BENCH_REPORT_CONTEXT_VIEW_H
#define LOWTRI_BENCH_REPORT_CONTEXT_VIEW_H

#include "dispatch/api/context.h"

/* Vendor and part numbers, which tell machines apart when a hypervisor blurs their names. */
const char *lowtri_view_cpu_model(const lowtri_context *context);

struct tiling lowtri_view_default_tiling(const lowtri_context *context,
                                         const struct problem *problem);

#endif
