/* The order in which a team of threads takes CPUs. */
#ifndef LOWTRI_DISPATCH_MACHINE_PLACEMENT_H
#define LOWTRI_DISPATCH_MACHINE_PLACEMENT_H

#include "dispatch/machine/topology.h"

enum placement {
    PLACEMENT_SPREAD,  /* over as many cache domains as there are */
    PLACEMENT_COMPACT, /* one domain after another */
};

/* Fills order[list->cpu_count]: the caller's CPU, then whole cores before SMT siblings, and fast
 * cores before slow ones. */
void lowtri_order_cpus(const struct cpu_list *list, enum placement placement, int caller_cpu,
                       struct cpu *order);

#endif
