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
    bool is_default; /* no model or shape was given */
};

lowtri_status lowtri_list_targets(const lowtri_context *context, const struct tune_options *options,
                                  struct targets *targets, lowtri_error *error);

#endif
