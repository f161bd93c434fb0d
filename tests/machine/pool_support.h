/* A mock of the system under the pool, and tasks to run on it. Threads meet inside their tasks, so
 * that no test depends on how the scheduler treats them. */
#ifndef LOWTRI_TESTS_MACHINE_POOL_SUPPORT_H
#define LOWTRI_TESTS_MACHINE_POOL_SUPPORT_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/machine/support.h"

enum { MAX_TASKS = 256, MAX_TEAM = 16, REAL_CPU = -2 };

extern struct mock {
    int threads_left, thread_count; /* creation fails when none is left */
    pthread_t threads[MAX_TEAM];
    cpu_set_t masks[MAX_TEAM]; /* the last that each was offered */
    int pin_count;
    bool refuses_pins;
    int caller_cpu;
    atomic_bool holds_back_threads;
    void *(*start)(void *);
} mock;

/* A made-up machine's CPUs do not exist, so every pin to them is refused. */
lowtri_context *fresh_context(const char *machine, int threads);
/* Of the test's own, which the mock does not count. */
pthread_t start_thread(void *(*start)(void *), void *argument);
/* The first 32 CPUs of a worker's mask. */
unsigned mask_of(int worker);

/* Plain fields, so that ThreadSanitizer checks the pool's ordering. */
struct job {
    int threads, task_count, tasks_per_group;
    int meeting;         /* each worker's first task waits until this many have come */
    bool starts_slowly;  /* the caller has a long task before that, which brings surplus workers */
    bool caller_is_slow; /* the caller's first task lasts until all the others are done */
    atomic_int arrived, done;
    int runs[MAX_TASKS];
    int tasks_of[MAX_TEAM];
    int64_t first_task_of[MAX_TEAM];
    bool blocks_signals[MAX_TEAM];
};

void task(void *work, int64_t index, int worker);

/* Whether every task ran once, on a worker numbered below `threads`. */
bool run_on(struct pool *pool, struct job *job);
bool run(lowtri_context *context, struct job *job);
bool meet(lowtri_context *context, int threads);
/* NULL if any went wrong. */
void *run_assorted_jobs(void *context);

#endif
