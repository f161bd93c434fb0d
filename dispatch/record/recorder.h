/* Counts calls in memory, and has a thread of its own add them to a file. No call waits for a disk,
 * and a process that is killed has saved all but its last moment. */
#ifndef LOWTRI_DISPATCH_RECORD_RECORDER_H
#define LOWTRI_DISPATCH_RECORD_RECORDER_H

#include <stdbool.h>

#include "dispatch/record/summary.h"
#include "lowtri.h"

/* One for each path, which lasts as long as the process. */
struct recorder;

/* Fails unless the file can be written, and is missing, empty or one of recorded calls. */
lowtri_status lowtri_open_recorder(const char *path, struct recorder **recorder,
                                   lowtri_error *error);

void lowtri_record_sequence(struct recorder *recorder, const struct call_tally *tally,
                            bool starts_call);

/* Adds what was counted to the file, or keeps it for the next try. So does the process's end. */
lowtri_status lowtri_save_record(struct recorder *recorder, lowtri_error *error);

#endif
