/* The clock of a tuning run: its deadline, Ctrl-C, and the line that shows the time left. */
#ifndef LOWTRI_TUNE_PROGRESS_H
#define LOWTRI_TUNE_PROGRESS_H

#include <stdbool.h>

/* From here on, a first SIGINT or SIGTERM asks the run to stop, and a second ends the program. */
void lowtri_progress_start(double deadline);
void lowtri_progress_step(int step, int step_count, const char *subject);

double lowtri_seconds_left(void);

/* True after the deadline or a signal. On a terminal, it also keeps the time left up to date. */
bool lowtri_should_stop(void);

#endif
