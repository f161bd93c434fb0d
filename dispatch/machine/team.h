/* Some threads that work for one caller at a time. */
#ifndef LOWTRI_DISPATCH_MACHINE_TEAM_H
#define LOWTRI_DISPATCH_MACHINE_TEAM_H

#include "dispatch/machine/pool.h"

struct team;

/* Starts no thread. NULL when memory is short. */
struct team *lowtri_team_create(const struct topology *topology);
void lowtri_team_destroy(struct team *team);

/* Runs the tasks from `first_task` on, as lowtri_pool_run does. False if another caller has it. */
bool lowtri_try_team(struct team *team, int threads, enum placement placement,
                     const struct task_list *tasks, int64_t first_task);

/* Those of its caller of the moment, who counts as one. */
int lowtri_busy_threads(const struct team *team);

#endif
