/* Threads meet inside their tasks, so that no test depends on how the scheduler treats them. */
#include <errno.h>
#include <hwloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "tests/machine/support.h"

enum { MAX_TASKS = 256, MAX_TEAM = 16, REAL_CPU = -2 };

/* ---- The system, as the pool sees it --------------------------------------------------------- */

static struct mock {
    int threads_left, thread_count; /* creation fails when none is left */
    pthread_t threads[MAX_TEAM];
    cpu_set_t masks[MAX_TEAM]; /* the last that each was offered */
    int pin_count;
    bool refuses_pins;
    int caller_cpu;
    atomic_bool holds_back_threads;
    void *(*start)(void *);
} mock;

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
    if (mock.threads_left == 0) return EAGAIN;
    mock.threads_left--;
    if (!mock.start) mock.start = start;
    const int result = __real_pthread_create(thread, attributes, start_late, argument);
    mock.threads[++mock.thread_count] = *thread;
    return result;
}

int __wrap_hwloc_set_thread_cpubind(hwloc_topology_t machine, pthread_t thread,
                                    hwloc_const_cpuset_t set, int flags) {
    mock.pin_count++;
    for (int worker = 1; worker <= mock.thread_count; worker++) {
        if (!pthread_equal(thread, mock.threads[worker])) continue;
        CPU_ZERO(&mock.masks[worker]);
        for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu))
            CPU_SET(cpu, &mock.masks[worker]);
    }
    return mock.refuses_pins ? -1 : __real_hwloc_set_thread_cpubind(machine, thread, set, flags);
}

int __wrap_sched_getcpu(void) {
    return mock.caller_cpu == REAL_CPU ? __real_sched_getcpu() : mock.caller_cpu;
}

static pthread_t start_thread(void *(*start)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(__real_pthread_create(&thread, NULL, start, argument), 0);
    return thread;
}
// NOLINTEND(bugprone-reserved-identifier)

/* A made-up machine's CPUs do not exist, so every pin to them is refused. */
static lowtri_context *fresh_context(const char *machine, int threads) {
    mock = (struct mock){.threads_left = MAX_TEAM - 1,
                         .refuses_pins = machine != NULL,
                         .caller_cpu = machine ? 0 : REAL_CPU};
    if (machine) pretend_machine(machine);
    return make_context((lowtri_options){.threads = threads});
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

/* Plain fields, so that ThreadSanitizer checks the pool's ordering. */
struct job {
    int threads, task_count, tasks_per_group;
    int meeting;         /* each worker's first task waits until this many have come */
    bool starts_slowly;  /* the caller has a long task before that, which brings surplus workers */
    bool caller_is_slow; /* the caller's first task lasts until all the others are done */
    atomic_int arrived, done;
    int runs[MAX_TASKS];
    int tasks_of[MAX_TEAM];
    int64_t first_task_of[MAX_TEAM];
    bool blocks_signals[MAX_TEAM];
};

static void task(void *work, int64_t index, int worker) {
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

/* Whether every task ran once, on a worker numbered below `threads`. */
static bool run(lowtri_context *context, struct job *job) {
    const struct task_list tasks = {task, job, job->task_count, job->tasks_per_group};
    lowtri_pool_run(lowtri_context_pool(context), job->threads, PLACEMENT_SPREAD, &tasks);
    int total = 0;
    for (int worker = 0; worker < job->threads; worker++) total += job->tasks_of[worker];
    for (int i = 0; i < MAX_TASKS; i++) {
        if (job->runs[i] != (i < job->task_count)) return false;
    }
    return total == job->task_count;
}

static bool meet(lowtri_context *context, int threads) {
    return run(context, &(struct job){.threads = threads,
                                      .task_count = 64,
                                      .meeting = threads,
                                      .starts_slowly = true});
}

static void *run_assorted_jobs(void *context) {
    bool all_right = true;
    for (int i = 0; i < 300; i++) {
        struct job job = {
            .threads = 1 + i % 7, .task_count = i * 37 % 101, .tasks_per_group = i % 11};
        all_right &= run(context, &job);
    }
    return all_right ? context : NULL;
}

/* ---- Tests ----------------------------------------------------------------------------------- */

TEST(every_task_runs_once) {
    static const char *const machines[] = {NULL, "l3:3 core:2 pu:1", "pu:1"};
    for (int i = 0; i < COUNT(machines); i++) {
        lowtri_context *context = fresh_context(machines[i], 0);
        assert_non_null(run_assorted_jobs(context));
        lowtri_context_destroy(context);
    }
}

TEST(threads_start_only_when_needed) {
    lowtri_context *context = fresh_context(NULL, 4);
    assert_true(run(context, &(struct job){.threads = 1, .task_count = 50}));
    assert_true(run(context, &(struct job){.threads = 4, .task_count = 1}));
    assert_int_equal(mock.thread_count, 0);
    assert_true(meet(context, 2));
    assert_int_equal(mock.thread_count, 1);
    assert_true(meet(context, 7));
    assert_true(meet(context, 3));
    assert_int_equal(mock.thread_count, 6);
    lowtri_context_destroy(context);
}

TEST(a_worker_that_never_comes_is_not_waited_for) {
    lowtri_context *context = fresh_context(NULL, 0);
    mock.holds_back_threads = true;
    struct job job = {.threads = 4, .task_count = 20};
    assert_true(run(context, &job));
    assert_int_equal(job.tasks_of[0], 20);
    mock.holds_back_threads = false;
    assert_true(meet(context, 4));
    lowtri_context_destroy(context);
}

TEST(each_thread_may_be_refused) {
    for (int granted = 0; granted < 4; granted++) {
        lowtri_context *context = fresh_context(NULL, 0);
        mock.threads_left = granted;
        mock.refuses_pins = true;
        assert_true(run(context, &(struct job){.threads = 5,
                                               .task_count = 40,
                                               .meeting = granted + 1,
                                               .starts_slowly = true}));
        mock.threads_left = 4;
        assert_true(meet(context, 5));
        lowtri_context_destroy(context);
    }
}

TEST(the_caller_keeps_its_affinity_and_signals) {
    lowtri_context *context = fresh_context(NULL, 0);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    struct job job = {.threads = 3, .task_count = 9, .meeting = 3, .starts_slowly = true};
    assert_true(run(context, &job));
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&before, &after));
    for (int worker = 0; worker < 3; worker++) {
        assert_int_equal(job.blocks_signals[worker], worker > 0);
        CPU_OR(&after, &after, &mock.masks[worker]);
    }
    assert_true(CPU_EQUAL(&before, &after));
    lowtri_context_destroy(context);
}

static unsigned mask_of(int worker) {
    unsigned bits = 0;
    for (int cpu = 0; cpu < 32; cpu++) bits |= (unsigned)CPU_ISSET(cpu, &mock.masks[worker]) << cpu;
    return bits;
}

TEST(a_full_team_gives_way_to_a_caller_that_moves) {
    lowtri_context *context = fresh_context("core:4 pu:2", 4);
    assert_true(meet(context, 4));
    assert_true(meet(context, 2));
    assert_true(meet(context, 4));
    assert_int_equal(mock.pin_count, 3);
    assert_int_equal(mask_of(2), 1 << 4);
    mock.caller_cpu = 5;
    assert_true(meet(context, 4));
    assert_int_equal(mock.pin_count, 4);
    assert_int_equal(mask_of(2), 1 << 0);
    lowtri_context_destroy(context);
}

TEST(a_small_team_roams_but_not_onto_the_callers_core) {
    lowtri_context *context = fresh_context("core:4 pu:2", 2);
    assert_true(meet(context, 2));
    assert_int_equal(mask_of(1), 1 << 2 | 1 << 4 | 1 << 6);
    mock.caller_cpu = 7;
    assert_true(meet(context, 2));
    assert_int_equal(mask_of(1), 1 << 0 | 1 << 2 | 1 << 4);
    lowtri_context_destroy(context);
}

TEST(groups_stay_in_one_domain_until_it_falls_behind) {
    lowtri_context *context = fresh_context("l3:3 core:2 pu:1", 6);
    struct job job = {.threads = 6, .task_count = 60, .tasks_per_group = 10, .meeting = 6};
    assert_true(run(context, &job));
    for (int worker = 0; worker < 6; worker++)
        assert_int_equal(job.first_task_of[worker] / 10, worker % 3);

    /* The caller is alone in its domain, so the rest of its queue must be stolen. */
    struct job slow = {.threads = 3,
                       .task_count = 60,
                       .tasks_per_group = 10,
                       .meeting = 3,
                       .caller_is_slow = true};
    assert_true(run(context, &slow));
    assert_int_equal(slow.tasks_of[0], 1);
    lowtri_context_destroy(context);
}

TEST(callers_share_the_pool) {
    lowtri_context *context = fresh_context("l3:2 core:1 pu:1", 0);
    pthread_t callers[4];
    for (int i = 0; i < COUNT(callers); i++) callers[i] = start_thread(run_assorted_jobs, context);
    for (int i = 0; i < COUNT(callers); i++) {
        void *result = NULL;
        pthread_join(callers[i], &result);
        assert_non_null(result);
    }
    lowtri_context_destroy(context);
}

/* A call that holds the pool until a third party counts as having arrived. */
struct blocker {
    lowtri_context *context;
    struct job job;
    pthread_t thread;
};

static void *run_blocker(void *argument) {
    struct blocker *blocker = argument;
    return run(blocker->context, &blocker->job) ? blocker : NULL;
}

static void block_pool(struct blocker *blocker, lowtri_context *context) {
    *blocker = (struct blocker){context, {.threads = 2, .task_count = 2, .meeting = 3}, 0};
    blocker->thread = start_thread(run_blocker, blocker);
    while (blocker->job.arrived < 2) usleep(50);
}

static void release_pool(struct blocker *blocker) {
    blocker->job.arrived++;
    void *result = NULL;
    pthread_join(blocker->thread, &result);
    assert_non_null(result);
}

struct latecomer {
    struct blocker blocker;
    struct job job;
};

static void release_then_meet(void *work, int64_t index, int worker) {
    struct latecomer *latecomer = work;
    if (index == 2) release_pool(&latecomer->blocker);
    if (index > 2)
        task(&latecomer->job, index, worker);
    else
        latecomer->job.runs[index]++;
}

TEST(a_second_caller_works_alone_then_takes_the_pool) {
    lowtri_context *context = fresh_context("core:2 pu:1", 0);
    struct latecomer latecomer = {.job.meeting = 2};
    block_pool(&latecomer.blocker, context);
    lowtri_pool_run(lowtri_context_pool(context), 2, PLACEMENT_SPREAD,
                    &(struct task_list){release_then_meet, &latecomer, 10, 1});
    for (int i = 0; i < 10; i++) assert_int_equal(latecomer.job.runs[i], 1);
    assert_true(latecomer.job.tasks_of[1] > 0);
    lowtri_context_destroy(context);
}

static void fork_and_check(lowtri_context *context, bool uses_pool) {
    const pid_t child = fork();
    if (child == 0) {
        const bool all_right = !uses_pool || meet(context, 3);
        lowtri_context_destroy(context);
        _exit(all_right ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    assert_exits_cleanly(child);
}

TEST(a_forked_child_gets_threads_of_its_own) {
    lowtri_context *context = fresh_context("core:2 pu:1", 0);
    assert_true(meet(context, 3));
    fork_and_check(context, true);
    fork_and_check(context, false);
    struct blocker blocker;
    block_pool(&blocker, context);
    fork_and_check(context, true);
    release_pool(&blocker);
    assert_true(meet(context, 3));
    lowtri_context_destroy(context);
}

static bool confine_to(int cpu) {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(cpu, &mask);
    return sched_setaffinity(0, sizeof mask, &mask) == 0;
}

static bool workers_are_confined_to(int cpu) {
    for (int worker = 1; worker <= mock.thread_count; worker++) {
        cpu_set_t mask;
        if (pthread_getaffinity_np(mock.threads[worker], sizeof mask, &mask) != 0 ||
            CPU_COUNT(&mask) != 1 || !CPU_ISSET(cpu, &mask))
            return false;
    }
    return true;
}

TEST(workers_follow_the_callers_affinity_mask) {
    cpu_set_t whole;
    assert_int_equal(sched_getaffinity(0, sizeof whole, &whole), 0);
    if (CPU_COUNT(&whole) < 2) skip();
    lowtri_context *wide = fresh_context(NULL, 0);
    const struct cpu *cpus = lowtri_context_topology(wide)->usable.cpus;
    const int first = cpus[0].number, second = cpus[1].number;

    /* A narrower mask needs no more threads than it has CPUs, whether in a child or here. */
    struct job job = {.threads = 2, .task_count = 64};
    const pid_t child = fork();
    if (child == 0) _exit(!(confine_to(first) && run(wide, &job) && mock.thread_count == 0));
    assert_exits_cleanly(child);
    assert_true(confine_to(first) && run(wide, &job));
    assert_int_equal(mock.thread_count, 0);

    /* Another mask of the same size moves the old workers, and holds the new ones. */
    lowtri_context *narrow = fresh_context(NULL, 0);
    assert_true(meet(narrow, 2) && workers_are_confined_to(first));
    assert_true(confine_to(second) && meet(narrow, 3) && workers_are_confined_to(second));
    lowtri_context_destroy(narrow);

    assert_int_equal(sched_setaffinity(0, sizeof whole, &whole), 0);
    mock.thread_count = 0;
    assert_true(meet(wide, 2));
    lowtri_context_destroy(wide);
}

static int64_t workers_cpu_ns(void) {
    int64_t total = 0;
    for (int worker = 1; worker <= mock.thread_count; worker++) {
        clockid_t clock = 0;
        struct timespec time;
        assert_int_equal(pthread_getcpuclockid(mock.threads[worker], &clock), 0);
        assert_int_equal(clock_gettime(clock, &time), 0);
        total += time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
    }
    return total;
}

TEST(an_idle_pool_uses_no_cpu) {
    lowtri_context *context = fresh_context(NULL, 0);
    for (int threads = 2; threads <= 8; threads += 6) {
        assert_true(meet(context, threads));
        /* A busy machine may delay the workers' last spin. */
        int64_t used = 1;
        for (int tries = 0; tries < 10 && used > 0; tries++) {
            const int64_t before = workers_cpu_ns();
            usleep(100 * 1000);
            used = workers_cpu_ns() - before;
        }
        assert_int_equal(used, 0);
    }
    assert_true(meet(context, 8));
    lowtri_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(every_task_runs_once),
        ISOLATED_TEST(threads_start_only_when_needed),
        ISOLATED_TEST(a_worker_that_never_comes_is_not_waited_for),
        ISOLATED_TEST(each_thread_may_be_refused),
        ISOLATED_TEST(the_caller_keeps_its_affinity_and_signals),
        ISOLATED_TEST(a_full_team_gives_way_to_a_caller_that_moves),
        ISOLATED_TEST(a_small_team_roams_but_not_onto_the_callers_core),
        ISOLATED_TEST(groups_stay_in_one_domain_until_it_falls_behind),
        ISOLATED_TEST(callers_share_the_pool),
        ISOLATED_TEST(a_second_caller_works_alone_then_takes_the_pool),
        ISOLATED_TEST(a_forked_child_gets_threads_of_its_own),
        ISOLATED_TEST(workers_follow_the_callers_affinity_mask),
        ISOLATED_TEST(an_idle_pool_uses_no_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
