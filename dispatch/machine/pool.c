/* One caller needs one team. Callers that come while it works get teams of their own, from the
 * cores that are left. */
#include "dispatch/machine/pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "dispatch/machine/team.h"

enum { MAX_TEAMS = 32 };

struct pool {
    const struct topology *topology;
    int capacity; /* the threads that all callers together may keep busy */
    atomic_bool has_threads;
    struct team *_Atomic teams[MAX_TEAMS]; /* made as they are needed, from the first on */
};

static int busy_threads(const struct pool *pool) {
    int busy = 0;
    for (int i = 0; i < MAX_TEAMS && pool->teams[i]; i++)
        busy += lowtri_busy_threads(pool->teams[i]);
    return busy;
}

static struct team *team_at(struct pool *pool, int index) {
    struct team *known = pool->teams[index];
    if (known) return known;
    struct team *made = lowtri_team_create(pool->topology);
    if (atomic_compare_exchange_strong(&pool->teams[index], &known, made)) return made;
    lowtri_team_destroy(made);
    return known;
}

static bool try_teams(struct pool *pool, int threads, enum placement placement,
                      const struct task_list *tasks, int64_t first_task) {
    for (int i = 0; i < MAX_TEAMS; i++) {
        const int busy = busy_threads(pool);
        if (busy && threads > pool->capacity - busy) threads = pool->capacity - busy;
        struct team *team = threads > 1 ? team_at(pool, i) : NULL;
        if (!team) return false;
        if (!pool->has_threads) pool->has_threads = true;
        if (lowtri_try_team(team, threads, placement, tasks, first_task)) return true;
    }
    return false;
}

void lowtri_pool_run(struct pool *pool, int threads, enum placement placement,
                     const struct task_list *tasks) {
    if (threads > LOWTRI_MAX_THREADS) threads = LOWTRI_MAX_THREADS;
    if (threads > tasks->count) threads = (int)tasks->count;
    for (int64_t task = 0; task < tasks->count; task++) {
        if (threads > 1 && try_teams(pool, threads, placement, tasks, task)) return;
        tasks->run(tasks->work, task, 0);
    }
}

bool lowtri_pool_has_threads(const struct pool *pool) {
    return pool->has_threads;
}

struct pool *lowtri_pool_create(const struct topology *topology, int usual_threads) {
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool) return NULL;
    const int cores = lowtri_default_threads(topology);
    pool->topology = topology;
    pool->capacity = usual_threads > cores ? usual_threads : cores;
    if (team_at(pool, 0)) return pool;
    free(pool);
    return NULL;
}

void lowtri_pool_destroy(struct pool *pool) {
    for (int i = 0; pool && i < MAX_TEAMS; i++) lowtri_team_destroy(pool->teams[i]);
    free(pool);
}
