/* Hosts of every temper, for API levels 2 and 3. */
#ifndef LOWTRI_TESTS_API_RUNNERS_H
#define LOWTRI_TESTS_API_RUNNERS_H

#include "tests/api/harness.h"

enum host {
    SERIAL,
    REVERSED,
    SHORT_HANDED, /* has two threads, whatever it claimed */
    THREADED,
    HOSTS,
};

struct team {
    enum host host;
    int64_t threads;
};

lowtri_runner runner_for(struct team *team);
struct result attend_on(const lowtri_attention *call, enum host host, int64_t threads);

/* The plan lies in exactly the bytes asked for, dirty and oddly aligned. */
lowtri_plan *new_plan(const lowtri_attention *call, int64_t workers);
void run_phases(lowtri_plan *plan, enum host host, int64_t workers);
struct result run_plan(const lowtri_attention *call, lowtri_plan *plan, enum host host,
                       int64_t workers);

#endif
