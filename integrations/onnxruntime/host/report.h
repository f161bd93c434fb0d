/* Tells the user which nodes were taken, and why others were not: in the session's log, and in a
 * JSON file if one is asked for. */
#pragma once

#include "host/claim.h"

struct report {
    const OrtLogger *logger;
    char *path;
    struct json_object *verdicts; /* by node, since the runtime may offer a graph several times */
};

OrtStatus *open_report(struct report *report, const OrtSessionOptions *options,
                       const OrtLogger *logger);
void close_report(struct report *report);
void record_verdict(struct report *report, const OrtGraph *graph, node_ref anchor,
                    const struct claim *claim);
OrtStatus *save_report(const struct report *report);
