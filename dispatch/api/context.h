/* The parts of a context, for the entry points and the tools. Only context.c sees the whole. */
#ifndef LOWTRI_DISPATCH_API_CONTEXT_H
#define LOWTRI_DISPATCH_API_CONTEXT_H

#include "dispatch/machine/pool.h"
#include "dispatch/plan/chooser.h"
#include "dispatch/profile/profile.h"

const struct topology *lowtri_context_topology(const lowtri_context *context);
const struct profile *lowtri_context_profile(const lowtri_context *context);
/* What the default would be for the calling thread's affinity mask, if the context has the default.
 */
int lowtri_context_threads_now(lowtri_context *context);

lowtri_precision lowtri_context_precision(const lowtri_context *context);
const struct chooser *lowtri_context_chooser(const lowtri_context *context);
struct recorder *lowtri_context_recorder(const lowtri_context *context); /* or NULL */
struct pool *lowtri_context_pool(const lowtri_context *context);
struct workspaces *lowtri_context_workspaces(lowtri_context *context);

/* Its tier and threads, and how they were chosen. */
static inline const struct profile_user *lowtri_context_settings(const lowtri_context *context) {
    return &lowtri_context_chooser(context)->index.user;
}

static inline const struct kernel_set *lowtri_context_kernels(const lowtri_context *context) {
    return lowtri_context_settings(context)->kernels;
}

static inline int lowtri_context_threads(const lowtri_context *context) {
    return lowtri_context_settings(context)->threads;
}

#endif
