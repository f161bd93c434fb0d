/* A call opens a gate, works through the tasks, closes the gate and waits for whoever came in.
 * A worker that is asleep or slow to arrive is simply not waited for. There is no mutex, so a fork
 * at any moment leaves nothing locked. */
#include "dispatch/machine/team.h"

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
    struct team *team;
    atomic_int is_asleep;
};

struct team {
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

    /* The process of the caller that is using the team, or 0. A parent's claim binds no child. */
    alignas(APART) _Atomic int holder;
    atomic_int busy_threads;
    int process; /* where the threads live */
    uint64_t serial;
    int size; /* the caller and the started threads */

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
static bool keep_spinning(const struct team *team, struct spin *spin) {
    if (atomic_load_explicit(&team->is_crowded, memory_order_relaxed)) return false;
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

static int size_at(uint64_t gate) {
    return (int)(gate & ((1U << TEAM_BITS) - 1));
}

/* A worker sets its flag and then reads the gate; a waker does the reverse. One sees the other. */
static uint64_t await_gate(struct team *team, int worker, uint64_t served) {
    atomic_int *is_asleep = &team->workers[worker].is_asleep;
    for (;;) {
        struct spin spin = {.limit_ns = WORKER_SPIN_NS};
        do {
            const uint64_t gate = atomic_load(&team->gate);
            if (gate != served && worker < size_at(gate)) return gate;
        } while (worker < team->cpu_count && keep_spinning(team, &spin));

        atomic_store(is_asleep, true);
        const uint64_t gate = atomic_load(&team->gate);
        if (gate == served || worker >= size_at(gate)) lowtri_sleep_while_equal(is_asleep, true);
        atomic_store(is_asleep, false);
    }
}

static void wake_worker(struct team *team, int worker) {
    atomic_int *is_asleep = &team->workers[worker].is_asleep;
    if (atomic_load(is_asleep) && atomic_exchange(is_asleep, false)) lowtri_wake_one(is_asleep);
}

static void await_leavers(struct team *team) {
    struct spin spin = {.limit_ns = CALLER_SPIN_NS};
    do {
        if (atomic_load(&team->inside) == 0) return;
    } while (keep_spinning(team, &spin));

    atomic_fetch_or(&team->inside, CALLER_ASLEEP);
    for (int inside; (inside = atomic_load(&team->inside)) != CALLER_ASLEEP;)
        lowtri_sleep_while_equal(&team->inside, inside);
    atomic_fetch_and(&team->inside, ~CALLER_ASLEEP);
}

/* ---- Working --------------------------------------------------------------------------------- */

/* Groups of tasks are dealt in turn to one queue for each cache domain. */
static int64_t take_task(struct team *team, int queue) {
    const int64_t taken =
        atomic_fetch_add_explicit(&team->queues[queue].taken, 1, memory_order_relaxed);
    const int64_t run = team->tasks.tasks_per_group;
    return (taken / run * team->queue_count + queue) * run + taken % run;
}

static void wake_range(struct team *team, int first, int end) {
    for (int worker = first; worker < end; worker++) wake_worker(team, worker);
}

/* Empties the queue of the worker's own domain, then steals from the others. */
static void work(struct team *team, int worker, int size) {
    const int cpus = team->cpu_count, placed = size < cpus ? size : cpus;
    const int first_child = worker * WAKE_FAN_OUT + 1, children_end = first_child + WAKE_FAN_OUT;
    wake_range(team, first_child, children_end < placed ? children_end : placed);
    if (worker >= placed) atomic_store_explicit(&team->is_crowded, true, memory_order_relaxed);
    int64_t surplus_due_ns =
        worker == 0 && size > placed ? lowtri_nanoseconds() + SURPLUS_DELAY_NS : 0;

    const int home = lowtri_worker_domain(team->affinity, worker);
    for (int step = 0; step < team->queue_count; step++) {
        const int queue = (home + step) % team->queue_count;
        for (int64_t task; (task = take_task(team, queue)) < team->tasks.count;) {
            if (surplus_due_ns && lowtri_nanoseconds() > surplus_due_ns) {
                wake_range(team, placed, size);
                surplus_due_ns = 0;
            }
            if (task >= team->first_task) team->tasks.run(team->tasks.work, task, worker);
        }
    }
}

static void *serve(void *argument) {
    struct team *team = ((struct worker *)argument)->team;
    const int worker = (int)((struct worker *)argument - team->workers);
    lowtri_name_this_thread("lowtri");
    for (uint64_t gate = 0; (gate = await_gate(team, worker, gate)) != STOP;) {
        atomic_fetch_add(&team->inside, 1);
        if (atomic_load(&team->gate) == gate) work(team, worker, size_at(gate));
        if (atomic_fetch_sub(&team->inside, 1) == CALLER_ASLEEP + 1) lowtri_wake_one(&team->inside);
    }
    return NULL;
}

/* ---- Calling --------------------------------------------------------------------------------- */

static bool try_to_hold(struct team *team, int process) {
    int holder = atomic_load(&team->holder);
    if (holder == process || !atomic_compare_exchange_strong(&team->holder, &holder, process))
        return false;
    if (team->process != process) { /* the first call, or the first since a fork */
        team->process = process;
        team->size = 1;
        atomic_store(&team->gate, 0);
        atomic_store(&team->inside, 0);
        lowtri_forget_team(team->affinity);
    }
    return true;
}

/* Returns how many of `wanted` there are. */
static int grow_team(struct team *team, int wanted) {
    for (; team->size < wanted; team->size++) {
        struct worker *worker = &team->workers[team->size];
        worker->team = team;
        atomic_store(&worker->is_asleep, false);
        if (!lowtri_start_thread(&team->threads[team->size], serve, worker)) return team->size;
    }
    return wanted;
}

static void run_as_team(struct team *team, int threads, enum placement placement,
                        const struct task_list *tasks, int64_t first_task) {
    /* A count that was chosen for a wider mask would only crowd this one. */
    const int cpus = lowtri_follow_caller(team->affinity);
    if (cpus < team->first_cpu_count && cpus < threads) threads = cpus;
    if (cpus != team->cpu_count) team->cpu_count = cpus;
    const int size = grow_team(team, threads);
    lowtri_pin_team(team->affinity, placement, team->threads, size);
    const int domains = lowtri_team_domains(team->affinity, size);
    const int queue_count = domains < MAX_QUEUES ? domains : MAX_QUEUES;
    for (int queue = 0; queue < queue_count; queue++)
        atomic_store_explicit(&team->queues[queue].taken, 0, memory_order_relaxed);
    team->queue_count = queue_count;
    team->tasks = *tasks;
    if (tasks->tasks_per_group < 1) team->tasks.tasks_per_group = 1;
    team->first_task = first_task;
    atomic_store_explicit(&team->is_crowded, false, memory_order_relaxed);

    atomic_store(&team->gate, ++team->serial << TEAM_BITS | (uint64_t)size);
    work(team, 0, size);
    atomic_store(&team->gate, 0);
    await_leavers(team);
}

bool lowtri_try_team(struct team *team, int threads, enum placement placement,
                     const struct task_list *tasks, int64_t first_task) {
    if (!try_to_hold(team, lowtri_process_id())) return false;
    atomic_store_explicit(&team->busy_threads, threads, memory_order_relaxed);
    run_as_team(team, threads, placement, tasks, first_task);
    atomic_store_explicit(&team->holder, 0, memory_order_release);
    return true;
}

int lowtri_busy_threads(const struct team *team) {
    const int holder = atomic_load_explicit(&team->holder, memory_order_relaxed);
    return holder && holder == lowtri_process_id()
               ? atomic_load_explicit(&team->busy_threads, memory_order_relaxed)
               : 0;
}

struct team *lowtri_team_create(const struct topology *topology) {
    struct team *team = lowtri_allocate_aligned(alignof(struct team), sizeof *team);
    if (!team) return NULL;
    memset(team, 0, offsetof(struct team, threads));
    team->cpu_count = team->first_cpu_count = topology->usable.cpu_count;
    team->affinity = lowtri_affinity_create(topology);
    if (team->affinity) return team;
    lowtri_free_aligned(team);
    return NULL;
}

void lowtri_team_destroy(struct team *team) {
    if (!team) return;
    if (team->process == lowtri_process_id()) {
        atomic_store(&team->gate, STOP);
        wake_range(team, 1, team->size);
        for (int worker = 1; worker < team->size; worker++)
            lowtri_join_thread(team->threads[worker]);
    }
    lowtri_affinity_destroy(team->affinity);
    lowtri_free_aligned(team);
}
