/* Where the pool's threads run. Worker 0 is the caller, which is never moved. */
#ifndef LOWTRI_DISPATCH_MACHINE_AFFINITY_H
#define LOWTRI_DISPATCH_MACHINE_AFFINITY_H

#include <pthread.h>

#include "dispatch/machine/topology.h"

struct seating;

/* A pool that usually fills every core pins each worker to one CPU. A smaller one probably shares
 * the machine, so its workers may move within their domains. NULL when memory is short. */
struct seating *lowtri_seating_create(const struct topology *topology, int usual_threads);
void lowtri_seating_destroy(struct seating *seating);

/* Moves threads[1] to threads[count - 1] to their seats, clear of the caller's core. It makes no
 * system call unless the caller has moved or the team has changed. A refused pin is ignored. */
void lowtri_seat_team(struct seating *seating, enum placement placement, const pthread_t *threads,
                      int count);

/* Drops what is known of the threads, which a forked child no longer has. */
void lowtri_seating_reset(struct seating *seating);

/* The domains of the seated team are numbered from 0, in the order that its workers reach them. */
int lowtri_worker_domain(const struct seating *seating, int worker);
int lowtri_team_domains(const struct seating *seating, int count);

#endif
