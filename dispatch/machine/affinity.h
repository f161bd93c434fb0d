/* Where a team's threads run. Worker 0 is the caller, which is never moved. */
#ifndef LOWTRI_DISPATCH_MACHINE_AFFINITY_H
#define LOWTRI_DISPATCH_MACHINE_AFFINITY_H

#include "dispatch/machine/placement.h"
#include "dispatch/os/thread.h"

struct affinity;

/* A team that fills every core pins each worker to one CPU. A smaller one probably shares the
 * machine, so its workers may move within their domains. NULL when memory is short. */
struct affinity *lowtri_affinity_create(const struct topology *topology);
void lowtri_affinity_destroy(struct affinity *affinity);

/* Adopts the caller's affinity mask if that is new, and returns how many CPUs it has. */
int lowtri_follow_caller(struct affinity *affinity);

/* Pins threads[1] to threads[count - 1] within that mask, clear of the caller's core. It makes no
 * system call unless the caller has moved or the team has changed. A refused pin is ignored. */
void lowtri_pin_team(struct affinity *affinity, enum placement placement,
                     const lowtri_thread *threads, int count);

/* Drops what is known of the threads, which a forked child no longer has. */
void lowtri_forget_team(struct affinity *affinity);

/* The domains of the pinned team are numbered from 0, in the order that its workers reach them. */
int lowtri_worker_domain(const struct affinity *affinity, int worker);
int lowtri_team_domains(const struct affinity *affinity, int count);

#endif
