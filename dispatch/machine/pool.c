/* A call opens a gate, works through the tasks, closes the gate and waits for whoever came in.
 * A worker that is asleep or slow to arrive is simply not waited for. There is no mutex, so a fork
 * at any moment leaves nothing locked. */
#include "dispatch/machine/pool.h"

#include <stdalign.h>
#include <string.h>

#include "dispatch/machine/affinity.h"
#include "dispatch/os/clock.h"
#include "dispatch/os/memory.h"

enum {
    APART = 128, /* bytes between what different threads write: cache lines are fetched in pairs */
    MAX_QUEUES = 64,
    WAKE_FAN_OUT = 4, /* a wake-up takes microseconds, so workers pass it on */
    /* Long enough to bridge the phases of a call, short enough to leave cores to the host. */
    WORKER_SPIN_NS = 100 * 1000,
    CALLER_SPIN_NS = 1000 * 1000,
    /* Workers beyond the number of CPUs only add switching, so they are left out of short calls. */
    SURPLUS_DELAY_NS = 2 * 1000 * 1000,
    TEAM_BITS = 16,         /* the gate is a serial number above a team size, which is 0 if shut */
    CALLER_ASLEEP = 1 << 30 /* a flag in `inside` */
};
static const uint64_t STOP = UINT64_MAX;

struct worker {
    struct pool *pool;
    atomic_int is_asleep;
};

struct pool {
    /* The caller writes these while the gate is shut and nobody is inside. */
    alignas(APART) _Atomic uint64_t gate;
    struct task_list tasks;
    int64_t first_task;
    int queue_count;
    atomic_bool is_crowded; /* a surplus worker has come in, and a spin could hold up its task */

    alignas(APART) atomic_int inside;
    struct {
        alignas(APART) _Atomic int64_t taken;
    } queues[MAX_QUEUES];

    /* The process of the caller that is using the pool, or 0. A parent's claim binds no child. */
    alignas(APART) _Atomic int holder;
    int process; /* where the threads live */
    uint64_t serial;
    int team_size; /* the caller and the started threads */

    alignas(APART) atomic_int cpu_count; /* in the latest caller's affinity mask */
    int first_cpu_count;                 /* in the mask that the thread count was chosen for */
    struct affinity *affinity;
    lowtri_thread threads[LOWTRI_MAX_THREADS];
    struct worker workers[LOWTRI_MAX_THREADS];
};

/* ---- Waiting --------------------------------------------------------------------------------- */

struct spin {
    int64_t limit_ns, deadline_ns;
    int turns;
};

/* Pauses for a moment. False once it is time to sleep. */
static bool keep_spinning(const struct pool *pool, struct spin *spin) {
    if (atomic_load_explicit(&pool->is_crowded, memory_order_relaxed)) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (++spin->turns % 64 != 0) return true;
    const int64_t now = lowtri_nanoseconds();
    if (!spin->deadline_ns) spin->deadline_ns = now + spin->limit_ns;
    return now < spin->deadline_ns;
}

static int team_at(uint64_t gate) {
    return (int)(gate & ((1U << TEAM_BITS) - 1));
}

/* A worker sets its flag and then reads the gate; a waker does the reverse. One sees the other. */
static uint64_t await_gate(struct pool *pool, int worker, uint64_t served) {
    atomic_int *is_asleep = &pool->workers[worker].is_asleep;
    for (;;) {
        struct spin spin = {.limit_ns = WORKER_SPIN_NS};
        do {
            const uint64_t gate = atomic_load(&pool->gate);
            if (gate != served && worker < team_at(gate)) return gate;
        } while (worker < pool->cpu_count && keep_spinning(pool, &spin));

        atomic_store(is_asleep, true);
        const uint64_t gate = atomic_load(&pool->gate);
        if (gate == served || worker >= team_at(gate)) lowtri_sleep_while_equal(is_asleep, true);
        atomic_store(is_asleep, false);
    }
}

static void wake_worker(struct pool *pool, int worker) {
    atomic_int *is_asleep = &pool->workers[worker].is_asleep;
    if (atomic_load(is_asleep) && atomic_exchange(is_asleep, false)) lowtri_wake_one(is_asleep);
}

static void await_leavers(struct pool *pool) {
    struct spin spin = {.limit_ns = CALLER_SPIN_NS};
    do {
        if (atomic_load(&pool->inside) == 0) return;
    } while (keep_spinning(pool, &spin));

    atomic_fetch_or(&pool->inside, CALLER_ASLEEP);
    for (int inside; (inside = atomic_load(&pool->inside)) != CALLER_ASLEEP;)
        lowtri_sleep_while_equal(&pool->inside, inside);
    atomic_fetch_and(&pool->inside, ~CALLER_ASLEEP);
}

/* ---- Working --------------------------------------------------------------------------------- */

/* Groups of tasks are dealt in turn to one queue for each cache domain. */
static int64_t take_task(struct pool *pool, int queue) {
    const int64_t taken =
        atomic_fetch_add_explicit(&pool->queues[queue].taken, 1, memory_order_relaxed);
    const int64_t run = pool->tasks.tasks_per_group;
    return (taken / run * pool->queue_count + queue) * run + taken % run;
}

static void wake_range(struct pool *pool, int first, int end) {
    for (int worker = first; worker < end; worker++) wake_worker(pool, worker);
}

/* Empties the queue of the worker's own domain, then steals from the others. */
static void work(struct pool *pool, int worker, int team) {
    const int cpus = pool->cpu_count, placed = team < cpus ? team : cpus;
    const int first_child = worker * WAKE_FAN_OUT + 1, children_end = first_child + WAKE_FAN_OUT;
    wake_range(pool, first_child, children_end < placed ? children_end : placed);
    if (worker >= placed) atomic_store_explicit(&pool->is_crowded, true, memory_order_relaxed);
    int64_t surplus_due_ns =
        worker == 0 && team > placed ? lowtri_nanoseconds() + SURPLUS_DELAY_NS : 0;

    const int home = lowtri_worker_domain(pool->affinity, worker);
    for (int step = 0; step < pool->queue_count; step++) {
        const int queue = (home + step) % pool->queue_count;
        for (int64_t task; (task = take_task(pool, queue)) < pool->tasks.count;) {
            if (surplus_due_ns && lowtri_nanoseconds() > surplus_due_ns) {
                wake_range(pool, placed, team);
                surplus_due_ns = 0;
            }
            if (task >= pool->first_task) pool->tasks.run(pool->tasks.work, task, worker);
        }
    }
}

static void *serve(void *argument) {
    struct pool *pool = ((struct worker *)argument)->pool;
    const int worker = (int)((struct worker *)argument - pool->workers);
    lowtri_name_this_thread("lowtri");
    for (uint64_t gate = 0; (gate = await_gate(pool, worker, gate)) != STOP;) {
        atomic_fetch_add(&pool->inside, 1);
        if (atomic_load(&pool->gate) == gate) work(pool, worker, team_at(gate));
        if (atomic_fetch_sub(&pool->inside, 1) == CALLER_ASLEEP + 1) lowtri_wake_one(&pool->inside);
    }
    return NULL;
}

/* ---- Calling --------------------------------------------------------------------------------- */

static bool try_to_hold(struct pool *pool, int process) {
    int holder = atomic_load(&pool->holder);
    if (holder == process || !atomic_compare_exchange_strong(&pool->holder, &holder, process))
        return false;
    if (pool->process != process) { /* the first call, or the first since a fork */
        pool->process = process;
        pool->team_size = 1;
        atomic_store(&pool->gate, 0);
        atomic_store(&pool->inside, 0);
        lowtri_forget_team(pool->affinity);
    }
    return true;
}

/* Returns how many of `wanted` there are. */
static int grow_team(struct pool *pool, int wanted) {
    for (; pool->team_size < wanted; pool->team_size++) {
        struct worker *worker = &pool->workers[pool->team_size];
        worker->pool = pool;
        atomic_store(&worker->is_asleep, false);
        if (!lowtri_start_thread(&pool->threads[pool->team_size], serve, worker))
            return pool->team_size;
    }
    return wanted;
}

static void run_as_team(struct pool *pool, int threads, enum placement placement,
                        const struct task_list *tasks, int64_t first_task) {
    /* A count that was chosen for a wider mask would only crowd this one. */
    const int cpus = lowtri_follow_caller(pool->affinity);
    if (cpus < pool->first_cpu_count && cpus < threads) threads = cpus;
    if (cpus != pool->cpu_count) pool->cpu_count = cpus;
    const int team = grow_team(pool, threads);
    lowtri_pin_team(pool->affinity, placement, pool->threads, team);
    const int domains = lowtri_team_domains(pool->affinity, team);
    const int queue_count = domains < MAX_QUEUES ? domains : MAX_QUEUES;
    for (int queue = 0; queue < queue_count; queue++)
        atomic_store_explicit(&pool->queues[queue].taken, 0, memory_order_relaxed);
    pool->queue_count = queue_count;
    pool->tasks = *tasks;
    if (tasks->tasks_per_group < 1) pool->tasks.tasks_per_group = 1;
    pool->first_task = first_task;
    atomic_store_explicit(&pool->is_crowded, false, memory_order_relaxed);

    atomic_store(&pool->gate, ++pool->serial << TEAM_BITS | (uint64_t)team);
    work(pool, 0, team);
    atomic_store(&pool->gate, 0);
    await_leavers(pool);
}

void lowtri_pool_run(struct pool *pool, int threads, enum placement placement,
                     const struct task_list *tasks) {
    if (threads > LOWTRI_MAX_THREADS) threads = LOWTRI_MAX_THREADS;
    if (threads > tasks->count) threads = (int)tasks->count;
    const int process = threads > 1 ? lowtri_process_id() : 0;
    for (int64_t task = 0; task < tasks->count; task++) {
        if (threads > 1 && try_to_hold(pool, process)) {
            run_as_team(pool, threads, placement, tasks, task);
            atomic_store_explicit(&pool->holder, 0, memory_order_release);
            return;
        }
        tasks->run(tasks->work, task, 0);
    }
}

struct pool *lowtri_pool_create(const struct topology *topology, int usual_threads) {
    struct pool *pool = lowtri_allocate_aligned(alignof(struct pool), sizeof *pool);
    if (!pool) return NULL;
    memset(pool, 0, offsetof(struct pool, threads));
    pool->cpu_count = pool->first_cpu_count = topology->usable.cpu_count;
    pool->affinity = lowtri_affinity_create(topology, usual_threads);
    if (pool->affinity) return pool;
    lowtri_free_aligned(pool);
    return NULL;
}

void lowtri_pool_destroy(struct pool *pool) {
    if (!pool) return;
    if (pool->process == lowtri_process_id()) {
        atomic_store(&pool->gate, STOP);
        wake_range(pool, 1, pool->team_size);
        for (int worker = 1; worker < pool->team_size; worker++)
            lowtri_join_thread(pool->threads[worker]);
    }
    lowtri_affinity_destroy(pool->affinity);
    lowtri_free_aligned(pool);
}
