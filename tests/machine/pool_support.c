#include "tests/machine/pool_support.h"

#include <errno.h>
#include <hwloc.h>
#include <signal.h>
#include <unistd.h>

/* ---- The system, as the pool sees it --------------------------------------------------------- */

struct mock mock;
/* Callers that get a team each start and pin its threads at the same time. */
static pthread_mutex_t mock_lock = PTHREAD_MUTEX_INITIALIZER;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;
__typeof__(hwloc_set_thread_cpubind) __real_hwloc_set_thread_cpubind,
    __wrap_hwloc_set_thread_cpubind;
__typeof__(sched_getcpu) __real_sched_getcpu, __wrap_sched_getcpu;

static void *start_late(void *argument) {
    while (mock.holds_back_threads) usleep(100);
    return mock.start(argument);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    int result = EAGAIN;
    pthread_mutex_lock(&mock_lock);
    if (mock.threads_left > 0) {
        mock.threads_left--;
        if (!mock.start) mock.start = start;
        result = __real_pthread_create(thread, attributes, start_late, argument);
        mock.threads[++mock.thread_count] = *thread;
    }
    pthread_mutex_unlock(&mock_lock);
    return result;
}

int __wrap_hwloc_set_thread_cpubind(hwloc_topology_t machine, pthread_t thread,
                                    hwloc_const_cpuset_t set, int flags) {
    pthread_mutex_lock(&mock_lock);
    mock.pin_count++;
    for (int worker = 1; worker <= mock.thread_count; worker++) {
        if (!pthread_equal(thread, mock.threads[worker])) continue;
        CPU_ZERO(&mock.masks[worker]);
        for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu))
            CPU_SET(cpu, &mock.masks[worker]);
    }
    pthread_mutex_unlock(&mock_lock);
    return mock.refuses_pins ? -1 : __real_hwloc_set_thread_cpubind(machine, thread, set, flags);
}

int __wrap_sched_getcpu(void) {
    return mock.caller_cpu == REAL_CPU ? __real_sched_getcpu() : mock.caller_cpu;
}

pthread_t start_thread(void *(*start)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(__real_pthread_create(&thread, NULL, start, argument), 0);
    return thread;
}
// NOLINTEND(bugprone-reserved-identifier)

lowtri_context *fresh_context(const char *machine, int threads) {
    mock = (struct mock){.threads_left = MAX_TEAM - 1,
                         .refuses_pins = machine != NULL,
                         .caller_cpu = machine ? 0 : REAL_CPU};
    if (machine) pretend_machine(machine);
    return make_context((lowtri_options){.threads = threads});
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

void task(void *work, int64_t index, int worker) {
    struct job *job = work;
    job->runs[index]++;
    const int turn = job->tasks_of[worker]++ - (job->starts_slowly && worker == 0);
    if (turn < 0) usleep(3000);
    if (turn == 0 && job->meeting) {
        sigset_t mask;
        pthread_sigmask(SIG_BLOCK, NULL, &mask);
        job->blocks_signals[worker] = sigismember(&mask, SIGINT) && sigismember(&mask, SIGTERM);
        job->first_task_of[worker] = index;
        job->arrived++;
        while (job->arrived < job->meeting) usleep(50);
        while (job->caller_is_slow && worker == 0 && job->done < job->task_count - 1) usleep(50);
    }
    atomic_fetch_add_explicit(&job->done, 1, memory_order_relaxed);
}

bool run_on(struct pool *pool, struct job *job) {
    const struct task_list tasks = {task, job, job->task_count, job->tasks_per_group};
    lowtri_pool_run(pool, job->threads, PLACEMENT_SPREAD, &tasks);
    int total = 0;
    for (int worker = 0; worker < job->threads; worker++) total += job->tasks_of[worker];
    for (int i = 0; i < MAX_TASKS; i++) {
        if (job->runs[i] != (i < job->task_count)) return false;
    }
    return total == job->task_count;
}

bool run(lowtri_context *context, struct job *job) {
    return run_on(lowtri_context_pool(context), job);
}

bool meet(lowtri_context *context, int threads) {
    return run(context, &(struct job){.threads = threads,
                                      .task_count = 64,
                                      .meeting = threads,
                                      .starts_slowly = true});
}

void *run_assorted_jobs(void *context) {
    bool all_right = true;
    for (int i = 0; i < 300; i++) {
        struct job job = {
            .threads = 1 + i % 7, .task_count = i * 37 % 101, .tasks_per_group = i % 11};
        all_right &= run(context, &job);
    }
    return all_right ? context : NULL;
}

unsigned mask_of(int worker) {
    unsigned bits = 0;
    for (int cpu = 0; cpu < 32; cpu++) bits |= (unsigned)CPU_ISSET(cpu, &mock.masks[worker]) << cpu;
    return bits;
}
