/* The machine as hwloc sees it, and which of its CPUs a thread may use. */
#ifndef LOWTRI_DISPATCH_MACHINE_TOPOLOGY_H
#define LOWTRI_DISPATCH_MACHINE_TOPOLOGY_H

#include <stdbool.h>

#include "lowtri.h"

/* A hardware thread. */
struct cpu {
    int number; /* the operating system's */
    int core;
    int sibling; /* 0 for the first usable CPU of its core */
    int kind;    /* 0 for the fastest kind of core */
    int domain;  /* its L3 cache or NUMA node, whichever is smaller */
    int rank;    /* among those alike in these three */
};

/* The CPUs of one affinity mask. */
struct cpu_list {
    struct cpu *cpus; /* with room for the whole machine */
    int cpu_count, core_count, domain_count;
};

struct topology {
    /* Of the whole machine, so that no affinity mask changes them. Caches are those of the fastest
     * kind of core, and zero when unknown. */
    char cpu_name[128];
    char cpu_model[64]; /* vendor and part numbers: virtual machines blur the name */
    bool is_intel;
    int core_kinds;
    int64_t l1_bytes, l2_bytes, l3_bytes;
    int cores_per_l2;
    int machine_cpu_count;
    struct hwloc_topology *hwloc;

    /* For the thread that detected it, at that time. */
    struct cpu_list usable;
    double quota; /* in CPUs; infinite without one */
};

lowtri_status lowtri_topology_detect(struct topology *topology, lowtri_error *error);
void lowtri_topology_free(struct topology *topology);

/* Lists the CPUs in the calling thread's affinity mask, or in all of OpenMP's places if that has
 * bound the thread to one. False, with no change, if memory is short. */
bool lowtri_list_usable_cpus(const struct topology *topology, struct cpu_list *list);

/* One for each core, within the quota. */
int lowtri_threads_on(const struct topology *topology, int cores);

static inline int lowtri_default_threads(const struct topology *topology) {
    return lowtri_threads_on(topology, topology->usable.core_count);
}

#endif
