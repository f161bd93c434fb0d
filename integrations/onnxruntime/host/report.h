/* Tells the user which nodes were taken, and why others were not: in the session's log, and in a
 * JSON file if one is asked for. A session in which none was taken gets a warning. */
#pragma once

#include <stdatomic.h>

#include "host/claim.h"

struct report {
    const OrtLogger *logger;
    char *path;
    struct json_object *verdicts; /* by node, since the runtime may offer a graph several times */
    bool has_verdict;
    char warning[768];    /* empty once a node is taken */
    atomic_bool is_quiet; /* at the host's wish, or after the warning */
};

OrtStatus *open_report(struct report *report, const OrtSessionOptions *options,
                       const OrtLogger *logger);
void close_report(struct report *report);
void record_verdict(struct report *report, const OrtGraph *graph, node_ref anchor,
                    const struct claim *claim);
OrtStatus *save_report(const struct report *report);
/* For the first run: until then, the runtime may offer more graphs. */
void warn_if_none_taken(struct report *report);
