#include "dispatch/os/thread.h"

#include <signal.h>
#include <unistd.h>

bool lowtri_start_thread(lowtri_thread *thread, void *(*run)(void *), void *argument) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    const bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

bool lowtri_thread_was_ended(lowtri_thread thread) {
    (void)thread;
    return false;
}

void lowtri_join_thread(lowtri_thread thread) {
    pthread_join(thread, NULL);
}

int lowtri_process_id(void) {
    return getpid();
}
