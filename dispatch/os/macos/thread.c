#include "dispatch/os/thread.h"

#include <dlfcn.h>
#include <stddef.h>

/* From macOS 14.4 on. Not every toolchain has their header, os/os_sync_wait_on_address.h. */
int os_sync_wait_on_address(void *address, uint64_t value, size_t size, uint32_t flags);
int os_sync_wake_by_address_any(void *address, size_t size, uint32_t flags);

void lowtri_name_this_thread(const char *name) {
    pthread_setname_np(name);
}

void lowtri_sleep_while_equal(atomic_int *word, int value) {
    os_sync_wait_on_address(word, (uint32_t)value, sizeof *word, 0);
}

void lowtri_wake_one(atomic_int *word) {
    os_sync_wake_by_address_any(word, sizeof *word, 0);
}

void lowtri_stay_loaded(void) {
    static const char here = 0;
    Dl_info symbol;
    if (dladdr(&here, &symbol))
        (void)dlopen(symbol.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
