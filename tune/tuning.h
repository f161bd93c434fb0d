/* A whole run of the tuner: shares out the budget, records each finding, and prints the table. */
#ifndef LOWTRI_TUNE_TUNING_H
#define LOWTRI_TUNE_TUNING_H

#include "tune/targets.h"

/* Call lowtri_progress_start first. */
lowtri_status lowtri_tune(lowtri_context *context, const struct targets *targets, const char *path,
                          lowtri_error *error);

#endif
