/* What the operating system says of the CPUs, beyond what hwloc reads. */
#ifndef LOWTRI_DISPATCH_OS_CPU_H
#define LOWTRI_DISPATCH_OS_CPU_H

#include <stdbool.h>
#include <stdint.h>

/* The bits of enum feature that both the CPU and the operating system support. */
unsigned lowtri_cpu_features(void);

/* Whether the process may use AMX's tiles. Linux then wants larger signal stacks of all its
 * threads, so ask only just before the first use. Later calls cost nothing. */
bool lowtri_request_tiles(void);

/* The CPU time that this process may use, in CPUs, or infinity. `root` goes before every path, and
 * is "" outside tests. */
double lowtri_cpu_quota(const char *root);

/* An hwloc component that would print a complaint on this system, or NULL. */
const char *lowtri_unusable_hwloc_component(void);

/* The CPU that the calling thread is on, or -1. */
int lowtri_current_cpu(void);

/* A hash of the calling thread's affinity mask. Unlike hwloc, this allocates nothing. */
uint64_t lowtri_affinity_hash(void);

/* A function of an OpenMP runtime that is already loaded, or NULL. Only Linux's bind threads in a
 * way that lowtri must undo. */
typedef void lowtri_function(void);
lowtri_function *lowtri_openmp_function(const char *name);

#endif
