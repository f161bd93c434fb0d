/* A summary of calls as a JSON file. docs/reference/workloads.md describes the format. */
#ifndef LOWTRI_DISPATCH_RECORD_CALLS_FILE_H
#define LOWTRI_DISPATCH_RECORD_CALLS_FILE_H

#include "dispatch/record/summary.h"
#include "lowtri.h"

enum { CALLS_FORMAT_VERSION = 1, MAX_CALLS_BYTES = 1 << 20 };

struct json_object;

/* Refuses a file that is malformed, out of range or newer. */
lowtri_status lowtri_decode_calls(struct json_object *file, struct call_summary *summary,
                                  lowtri_error *error);
lowtri_status lowtri_read_calls(const char *path, struct call_summary *summary,
                                lowtri_error *error);

/* Adds to the file under its lock, or starts it. A file that holds anything else is left alone, and
 * is an error. */
lowtri_status lowtri_add_to_calls_file(const char *path, const struct call_summary *more,
                                       lowtri_error *error);

#endif
