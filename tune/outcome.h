/* What the tuner prints when it is done. */
#ifndef LOWTRI_TUNE_OUTCOME_H
#define LOWTRI_TUNE_OUTCOME_H

#include "measure/recording.h"
#include "tune/row.h"

void lowtri_print_table(const lowtri_context *context, const struct row *rows, int count);
void lowtri_print_deployment(const lowtri_context *context, const char *path, int recorded);

/* Loads the profile afresh, as the recorded program would, and looks its calls up. */
lowtri_status lowtri_print_workload_gain(const lowtri_context *context, const char *path,
                                         const struct recording *recording, const struct row *rows,
                                         int count, lowtri_error *error);

#endif
