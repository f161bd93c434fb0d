/* The command line of lowtri-tune. */
#ifndef LOWTRI_TUNE_OPTIONS_H
#define LOWTRI_TUNE_OPTIONS_H

#include "measure/flags.h"

enum action { ACTION_TUNE, ACTION_SHOW, ACTION_HELP, ACTION_VERSION };

struct tune_options {
    enum action action;
    double budget_seconds;
    int64_t threads, queries, keys; /* zero when not given */
    const char *profile;
    struct shape_flags shape;
};

#define TUNER_USUAL_HEADS ((struct usual_heads){.heads = 32, .kv_heads = 8})

void lowtri_print_tune_usage(void);

lowtri_status lowtri_parse_tune_options(int argc, char **argv, struct tune_options *options,
                                        lowtri_error *error);

#endif
