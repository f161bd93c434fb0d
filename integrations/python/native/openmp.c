#include "openmp.h"

#include <stdatomic.h>

struct loop {
    _Atomic int64_t next;
    int64_t count;
    lowtri_body *body;
    void *work;
};

/* Indices are claimed, not dealt out, because the runtime may grant fewer threads than asked. */
static void run_member(void *shared) {
    struct loop *loop = shared;
    for (int64_t index = loop->next++; index < loop->count; index = loop->next++)
        loop->body(loop->work, index);
}

static void parallel_for(void *host, int64_t count, lowtri_body *body, void *work) {
    const struct openmp_team *team = host;
    struct loop loop = {.count = count, .body = body, .work = work};
    /* The whole team or none of it: libgomp ends the threads that a smaller team leaves out. */
    if (count > 1)
        team->parallel(run_member, &loop, team->threads, 0);
    else
        run_member(&loop);
}

lowtri_runner lowtri_openmp_runner(struct openmp_team *team) {
    return (lowtri_runner){
        .size = sizeof(lowtri_runner),
        .parallel_for = parallel_for,
        .host = team,
        .threads = team->threads,
    };
}
