/* The shapes that a command line asks about. */
#ifndef LOWTRI_TUNE_TARGETS_H
#define LOWTRI_TUNE_TARGETS_H

#include "dispatch/profile/tiling.h"
#include "tune/options.h"

enum { MAX_TARGETS = TYPE_COUNT * SUITE_SIZE };

/* Each of another class of problem. A short budget serves the first ones. */
struct targets {
    struct shape shapes[MAX_TARGETS];
    int count;
    bool is_default;                   /* no calls, model or shape were given */
    const struct recording *recording; /* or NULL */
    struct model model;                /* of --model; otherwise it has no layers */
};

/* `recording` is that of --calls, or NULL. */
lowtri_status lowtri_list_targets(const lowtri_context *context, const struct tune_options *options,
                                  const struct recording *recording, struct targets *targets,
                                  lowtri_error *error);

#endif
