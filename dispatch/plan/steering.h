/* How the tools and the tests overrule a call's choices, and see what it did. */
#ifndef LOWTRI_DISPATCH_PLAN_STEERING_H
#define LOWTRI_DISPATCH_PLAN_STEERING_H

#include "dispatch/profile/tiling.h"
#include "kernels/contract/trace.h"

/* Starts out zero. */
struct trace {
    struct kernel_trace kernels;
    int64_t scanned_entries; /* of dense masks */
    int64_t shared_keys;     /* of each pool, times its members */
    struct tiling tiling;    /* of the sequence with the most work */
    int64_t workers;         /* the most that a phase was run with */
};

/* Either may be NULL. */
struct steering {
    const struct tiling *tiling; /* for every sequence, in place of the profile's or the default */
    struct trace *trace;
};

#endif
