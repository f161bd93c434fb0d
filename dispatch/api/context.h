/* What the rest of dispatch, and the tools, ask of a context. */
#ifndef LOWTRI_DISPATCH_API_CONTEXT_H
#define LOWTRI_DISPATCH_API_CONTEXT_H

#include "dispatch/machine/pool.h"
#include "dispatch/profile/tiling.h"

const struct kernel_set *lowtri_context_kernels(const lowtri_context *context);
int lowtri_context_threads(const lowtri_context *context);
struct pool *lowtri_context_pool(lowtri_context *context);

/* Makes every later call use `tiling`; NULL ends that. Not while a call runs. */
void lowtri_context_force_tiling(lowtri_context *context, const struct tiling *tiling);

/* Memory for one call's plan, kept for the next so that steady calls allocate nothing. Concurrent
 * callers each get their own. NULL when memory is short. */
void *lowtri_borrow_workspace(lowtri_context *context, size_t bytes);
void lowtri_return_workspace(lowtri_context *context, void *workspace);

#endif
