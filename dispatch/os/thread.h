/* Threads, and how they wait. Nothing here holds a lock that a fork could leave taken. */
#ifndef LOWTRI_DISPATCH_OS_THREAD_H
#define LOWTRI_DISPATCH_OS_THREAD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* As hwloc names a thread. */
#ifdef _WIN32
typedef void *lowtri_thread;
#else
#include <pthread.h>
typedef pthread_t lowtri_thread;
#endif

/* The thread blocks every signal, so that the host's handlers never run on it. */
bool lowtri_start_thread(lowtri_thread *thread, void *(*run)(void *), void *argument);
void lowtri_join_thread(lowtri_thread thread);
/* Of one that never returns. Windows ends such threads at a program's end. */
bool lowtri_thread_was_ended(lowtri_thread thread);
void lowtri_name_this_thread(const char *name);

/* May also return for no reason. */
void lowtri_sleep_while_equal(atomic_int *word, int value);
void lowtri_wake_one(atomic_int *word);

/* Never zero, and different in a forked child. */
int lowtri_process_id(void);

/* Keeps the shared object that holds lowtri mapped for good, since threads may be running its code
 * when a host unloads it. */
void lowtri_stay_loaded(void);

#endif
