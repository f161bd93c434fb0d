/* The machine as hwloc sees it, and which of its CPUs this process may use. */
#ifndef LOWTRI_DISPATCH_MACHINE_TOPOLOGY_H
#define LOWTRI_DISPATCH_MACHINE_TOPOLOGY_H

#include "dispatch/profile/tiling.h"

/* A hardware thread. */
struct cpu {
    int number; /* the operating system's */
    int core;
    int sibling; /* 0 for the first usable CPU of its core */
    int kind;    /* 0 for the fastest kind of core */
    int domain;  /* its L3 cache or NUMA node, whichever is smaller */
    int rank;    /* among those alike in these three */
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

    /* Within the affinity mask of the thread that asked. */
    struct cpu *cpus;
    int cpu_count, core_count, domain_count;
    double quota; /* in CPUs; infinite without one */
};

lowtri_status lowtri_topology_detect(struct topology *topology, lowtri_error *error);
void lowtri_topology_free(struct topology *topology);

/* One for each usable core, within the quota. */
int lowtri_default_threads(const struct topology *topology);

/* Fills seats[cpu_count] with the CPUs in the order that a team should take them: the caller's,
 * then whole cores before SMT siblings, and fast cores before slow ones. */
void lowtri_order_seats(const struct topology *topology, enum placement placement, int caller_cpu,
                        struct cpu *seats);

#endif
