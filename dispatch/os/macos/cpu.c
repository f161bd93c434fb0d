/* macOS has no quotas and no affinity masks, and places threads itself. */
#include "dispatch/os/cpu.h"

#include <math.h>
#include <stddef.h>

double lowtri_cpu_quota(const char *root) {
    (void)root;
    return INFINITY;
}

const char *lowtri_unusable_hwloc_component(void) {
    return NULL;
}

int lowtri_current_cpu(void) {
    return -1;
}

uint64_t lowtri_affinity_hash(void) {
    return 0;
}

lowtri_function *lowtri_openmp_function(const char *name) {
    (void)name;
    return NULL;
}

bool lowtri_request_tiles(void) {
    return false;
}
