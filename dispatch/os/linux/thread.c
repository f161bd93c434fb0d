#include "dispatch/os/thread.h"

#include <dlfcn.h>
#include <link.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void lowtri_name_this_thread(const char *name) {
    pthread_setname_np(pthread_self(), name);
}

void lowtri_sleep_while_equal(atomic_int *word, int value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void lowtri_wake_one(atomic_int *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* A linker flag would do for liblowtri.so, but not for a plug-in that links the static library. The
 * main program has an empty name, and is never unloaded. */
void lowtri_stay_loaded(void) {
    static const char here = 0;
    Dl_info symbol;
    void *object = NULL;
    if (!dladdr1(&here, &symbol, &object, RTLD_DL_LINKMAP)) return;
    const char *name = ((const struct link_map *)object)->l_name;
    if (*name) (void)dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
