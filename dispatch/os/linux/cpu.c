#include "dispatch/os/cpu.h"

#include <sched.h>
#include <unistd.h>

enum { MOST_CPUS = 8192 }; /* that Linux can be built for */

/* Without sysfs, hwloc's fallback counts CPUs quietly. */
const char *lowtri_unusable_hwloc_component(void) {
    return access("/sys/devices/system/cpu/cpu0/topology", R_OK) == 0 ? NULL : "linux:cpu";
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
