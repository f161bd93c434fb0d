/* Under OMP_PROC_BIND, an OpenMP runtime binds even the main thread to one of its places. That mask
 * says where the thread runs, and not which CPUs the program may use. */
#ifndef LOWTRI_DISPATCH_MACHINE_OPENMP_PLACES_H
#define LOWTRI_DISPATCH_MACHINE_OPENMP_PLACES_H

#include <hwloc.h>

/* If `mask` is one of the places of a loaded runtime, this makes it all of them. */
void lowtri_undo_openmp_binding(hwloc_cpuset_t mask);

#endif
