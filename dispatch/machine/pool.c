/* A call opens a gate, works through the tasks, closes the gate and waits for whoever came in.
 * A worker that is asleep or slow to arrive is simply not waited for. There is no mutex, so a fork
 * at any moment leaves nothing locked. */
#include "dispatch/machine/pool.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "dispatch/machine/affinity.h"

enum {
    CACHE_LINE = 128, /* adjacent lines are fetched in pairs */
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
    alignas(CACHE_LINE) _Atomic uint64_t gate;
    struct task_list tasks;
    int64_t first_task;
    int queue_count;
    atomic_bool is_crowded; /* a surplus worker has come in, and a spin could hold up its task */

    alignas(CACHE_LINE) atomic_int inside;
    struct {
        alignas(CACHE_LINE) _Atomic int64_t taken;
    } queues[MAX_QUEUES];

    /* The process of the caller that is using the pool, or 0. A parent's claim binds no child. */
    alignas(CACHE_LINE) _Atomic pid_t holder;
    pid_t process; /* where the threads live */
    uint64_t serial;
    int team_size; /* the caller and the started threads */

    alignas(CACHE_LINE) int cpu_count;
    struct seating *seating;
    pthread_t threads[LOWTRI_MAX_THREADS];
    struct worker workers[LOWTRI_MAX_THREADS];
};

/* ---- Waiting --------------------------------------------------------------------------------- */

static void sleep_while_equal(atomic_int *word, int value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake(atomic_int *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

struct spin {
    int64_t limit_ns, deadline_ns;
    int turns;
};

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Pauses for a moment. False once it is time to sleep. */
static bool keep_spinning(const struct pool *pool, struct spin *spin) {
    if (atomic_load_explicit(&pool->is_crowded, memory_order_relaxed)) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (++spin->turns % 64 != 0) return true;
    const int64_t now = now_ns();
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
        if (gate == served || worker >= team_at(gate)) sleep_while_equal(is_asleep, true);
        atomic_store(is_asleep, false);
    }
}

static void wake_worker(struct pool *pool, int worker) {
    atomic_int *is_asleep = &pool->workers[worker].is_asleep;
    if (atomic_load(is_asleep) && atomic_exchange(is_asleep, false)) wake(is_asleep);
}

static void await_leavers(struct pool *pool) {
    struct spin spin = {.limit_ns = CALLER_SPIN_NS};
    do {
        if (atomic_load(&pool->inside) == 0) return;
    } while (keep_spinning(pool, &spin));

    atomic_fetch_or(&pool->inside, CALLER_ASLEEP);
    for (int inside; (inside = atomic_load(&pool->inside)) != CALLER_ASLEEP;)
        sleep_while_equal(&pool->inside, inside);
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
    const int seated = team < pool->cpu_count ? team : pool->cpu_count;
    const int first_child = worker * WAKE_FAN_OUT + 1, children_end = first_child + WAKE_FAN_OUT;
    wake_range(pool, first_child, children_end < seated ? children_end : seated);
    if (worker >= seated) atomic_store_explicit(&pool->is_crowded, true, memory_order_relaxed);
    int64_t surplus_due_ns = worker == 0 && team > seated ? now_ns() + SURPLUS_DELAY_NS : 0;

    const int home = lowtri_worker_domain(pool->seating, worker);
    for (int step = 0; step < pool->queue_count; step++) {
        const int queue = (home + step) % pool->queue_count;
        for (int64_t task; (task = take_task(pool, queue)) < pool->tasks.count;) {
            if (surplus_due_ns && now_ns() > surplus_due_ns) {
                wake_range(pool, seated, team);
                surplus_due_ns = 0;
            }
            if (task >= pool->first_task) pool->tasks.run(pool->tasks.work, task, worker);
        }
    }
}

static void *serve(void *argument) {
    struct pool *pool = ((struct worker *)argument)->pool;
    const int worker = (int)((struct worker *)argument - pool->workers);
    pthread_setname_np(pthread_self(), "lowtri");
    for (uint64_t gate = 0; (gate = await_gate(pool, worker, gate)) != STOP;) {
        atomic_fetch_add(&pool->inside, 1);
        if (atomic_load(&pool->gate) == gate) work(pool, worker, team_at(gate));
        if (atomic_fetch_sub(&pool->inside, 1) == CALLER_ASLEEP + 1) wake(&pool->inside);
    }
    return NULL;
}

/* ---- Calling --------------------------------------------------------------------------------- */

static bool try_to_hold(struct pool *pool, pid_t process) {
    pid_t holder = atomic_load(&pool->holder);
    if (holder == process || !atomic_compare_exchange_strong(&pool->holder, &holder, process))
        return false;
    if (pool->process != process) { /* the first call, or the first since a fork */
        pool->process = process;
        pool->team_size = 1;
        atomic_store(&pool->gate, 0);
        atomic_store(&pool->inside, 0);
        lowtri_seating_reset(pool->seating);
    }
    return true;
}

/* Returns how many of `wanted` there are. Threads inherit a full signal mask, so that the host's
 * handlers never run on them. */
static int grow_team(struct pool *pool, int wanted) {
    if (pool->team_size >= wanted) return wanted;
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    for (; pool->team_size < wanted; pool->team_size++) {
        struct worker *worker = &pool->workers[pool->team_size];
        worker->pool = pool;
        atomic_store(&worker->is_asleep, false);
        if (pthread_create(&pool->threads[pool->team_size], NULL, serve, worker) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return pool->team_size;
}

static void run_as_team(struct pool *pool, int threads, enum placement placement,
                        const struct task_list *tasks, int64_t first_task) {
    const int team = grow_team(pool, threads);
    lowtri_seat_team(pool->seating, placement, pool->threads, team);
    const int domains = lowtri_team_domains(pool->seating, team);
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
    const pid_t process = threads > 1 ? getpid() : 0;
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
    struct pool *pool = aligned_alloc(alignof(struct pool), sizeof *pool);
    if (!pool) return NULL;
    memset(pool, 0, offsetof(struct pool, threads));
    pool->cpu_count = topology->cpu_count;
    pool->seating = lowtri_seating_create(topology, usual_threads);
    if (pool->seating) return pool;
    free(pool);
    return NULL;
}

void lowtri_pool_destroy(struct pool *pool) {
    if (!pool) return;
    if (pool->process == getpid()) {
        atomic_store(&pool->gate, STOP);
        wake_range(pool, 1, pool->team_size);
        for (int worker = 1; worker < pool->team_size; worker++)
            pthread_join(pool->threads[worker], NULL);
    }
    lowtri_seating_destroy(pool->seating);
    free(pool);
}
