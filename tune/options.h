/* The command line of lowtri-tune. */
#ifndef LOWTRI_TUNE_OPTIONS_H
#define LOWTRI_TUNE_OPTIONS_H

#include "measure/shape.h"

enum action { ACTION_TUNE, ACTION_SHOW, ACTION_HELP, ACTION_VERSION };

struct tune_options {
    enum action action;
    double budget_seconds;
    int64_t threads; /* zero when not given, as are the extents of `shape` */
    const char *profile, *model;
    struct shape shape;
    bool has_query_type, has_key_type;
};

extern const char lowtri_tune_usage[];

lowtri_status lowtri_parse_tune_options(int argc, char **argv, struct tune_options *options,
                                        lowtri_error *error);

#endif
