#include "dispatch/os/cpu.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_CPUS = 8192 }; /* that Linux can be built for */

/* Without sysfs, hwloc's fallback counts CPUs quietly. */
const char *lowtri_unusable_hwloc_component(void) {
    return access("/sys/devices/system/cpu/cpu0/topology", R_OK) == 0 ? NULL : "linux:cpu";
}

/* The first answer stands, since a plan must be measured and built alike. */
bool lowtri_request_tiles(void) {
#if defined(__x86_64__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; /* Linux names them from 5.16 on */
    enum { UNASKED, GRANTED, REFUSED };
    static atomic_int answer;
    int unasked = UNASKED;
    if (answer == UNASKED)
        atomic_compare_exchange_strong(
            &answer, &unasked,
            syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 ? GRANTED : REFUSED);
    return answer == GRANTED;
#else
    return false;
#endif
}

int lowtri_current_cpu(void) {
    return sched_getcpu();
}

uint64_t lowtri_affinity_hash(void) {
    union {
        cpu_set_t set;
        uint64_t words[MOST_CPUS / 64];
    } mask;
    if (sched_getaffinity(0, sizeof mask, &mask.set) != 0) return 0;
    uint64_t hash = 0;
    for (uint64_t i = 0; i < MOST_CPUS / 64; i++) {
        if (!mask.words[i]) continue;
        hash = ((hash + i) * 0x9e3779b97f4a7c15 ^ mask.words[i]) * 0xbf58476d1ce4e5b9;
        hash ^= hash >> 31;
    }
    return hash;
}

/* Python loads its extensions' libraries where a plain lookup does not see them. */
lowtri_function *lowtri_openmp_function(const char *name) {
    static const char *const runtimes[] = {"libgomp.so.1", "libomp.so", "libomp.so.5",
                                           "libiomp5.so"};
    void *function = dlsym(RTLD_DEFAULT, name);
    for (size_t i = 0; !function && i < sizeof runtimes / sizeof *runtimes; i++) {
        void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
        if (!runtime) continue;
        function = dlsym(runtime, name);
        dlclose(runtime);
    }
    return (lowtri_function *)function;
}
