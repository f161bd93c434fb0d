/* The context's own threads. */
#ifndef LOWTRI_DISPATCH_MACHINE_POOL_H
#define LOWTRI_DISPATCH_MACHINE_POOL_H

#include "dispatch/machine/placement.h"

struct pool;

struct task_list {
    void (*run)(void *work, int64_t task, int worker);
    void *work;
    int64_t count;
    int64_t tasks_per_group; /* runs of this many tasks share K and V, so best share a cache */
};

/* Starts no thread. `usual_threads` is the context's count; `topology` must outlive the pool. NULL
 * when memory is short. */
struct pool *lowtri_pool_create(const struct topology *topology, int usual_threads);
void lowtri_pool_destroy(struct pool *pool);

/* Runs every task once, roughly in order, on the caller and at most `threads` - 1 others. Workers
 * are numbered below `threads`. It cannot fail: with no thread to be had, the caller does it all.
 * A caller that finds every core in use works alone until some are free. Workers stay on the
 * CPUs that lowtri_list_usable_cpus gives the caller. */
void lowtri_pool_run(struct pool *pool, int threads, enum placement placement,
                     const struct task_list *tasks);

/* Whether any run has asked for some. */
bool lowtri_pool_has_threads(const struct pool *pool);

#endif
