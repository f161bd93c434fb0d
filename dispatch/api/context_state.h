/* The inside of a context, for the files that implement it and for the tuner. */
#ifndef LOWTRI_DISPATCH_API_CONTEXT_STATE_H
#define LOWTRI_DISPATCH_API_CONTEXT_STATE_H

#include "dispatch/api/context.h"
#include "dispatch/machine/tiers.h"
#include "dispatch/profile/nearest.h"
#include "dispatch/profile/profile.h"

enum { WORKSPACE_SLOTS = 64 };

struct lowtri_context {
    struct topology topology;
    const struct kernel_set *kernels;
    const struct kernel_set *bf16_kernels; /* the default for problems that allow bf16 dots */
    bool isa_is_fixed;                     /* by an option or the environment */
    const char *usable_isas[MAX_KERNEL_SETS + 1];
    int threads;

    struct profile profile;
    struct entry_index index;
    struct tiling forced; /* in force when it has kernels */

    struct pool *pool;
    void *_Atomic spare_workspaces[WORKSPACE_SLOTS];
};

/* What a problem runs with when no profile entry is near it. */
struct tiling lowtri_default_tiling(const lowtri_context *context, const struct problem *problem);

#endif
