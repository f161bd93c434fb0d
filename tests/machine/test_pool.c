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

#include "dispatch/api/steered.h"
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
static bool run_on(struct pool *pool, struct job *job) {
    const struct task_list tasks = {task, job, job->task_count, job->tasks_per_group};
    lowtri_pool_run(pool, job->threads, PLACEMENT_SPREAD, &tasks);
    int total = 0;
    for (int worker = 0; worker < job->threads; worker++) total += job->tasks_of[worker];
    for (int i = 0; i < MAX_TASKS; i++) {
        if (job->runs[i] != (i < job->task_count)) return false;
    }
    return total == job->task_count;
}

static bool run(lowtri_context *context, struct job *job) {
    return run_on(lowtri_context_pool(context), job);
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

TEST(a_team_that_stays_small_roams_again) {
    lowtri_context *context = fresh_context("core:4 pu:1", 0);
    assert_true(meet(context, 4));
    assert_int_equal(mask_of(1), 1 << 1);
    for (int calls = 0; calls < 8; calls++) assert_true(meet(context, 2));
    assert_int_equal(mask_of(1), 1 << 1 | 1 << 2 | 1 << 3);
    lowtri_context_destroy(context);
}

/* Each context stands for a process. It has the machine's threads, or a quota's, and asks for four.
 */
static void assert_no_two_meet(const char *machine, int context_threads) {
    enum { PROCESSES = 4, THREADS = 4 };
    for (int process = 0; process < PROCESSES; process++) {
        lowtri_context *context = fresh_context(machine, context_threads);
        mock.caller_cpu = 9 * process;
        assert_true(meet(context, THREADS));
        for (int worker = 1; worker < THREADS; worker++) {
            assert_true(CPU_COUNT(&mock.masks[worker]) >= THREADS - 1);
            assert_false(CPU_ISSET(mock.caller_cpu, &mock.masks[worker]));
        }
        lowtri_context_destroy(context);
    }
}

TEST(small_teams_of_several_processes_are_pinned_to_no_one_cpu) {
    static const char *const machines[] = {"core:64 pu:1", "package:2 l3:4 core:8 pu:2",
                                           "package:2 core:32 pu:1", "l3:32 core:2 pu:1"};
    for (int i = 0; i < COUNT(machines); i++) {
        assert_no_two_meet(machines[i], 0);
        assert_no_two_meet(machines[i], 4);
    }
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
    struct pool *pool;
    struct job job;
    pthread_t thread;
};

static void *run_blocker(void *argument) {
    struct blocker *blocker = argument;
    return run_on(blocker->pool, &blocker->job) ? blocker : NULL;
}

static void start_blocker(struct blocker *blocker) {
    blocker->thread = start_thread(run_blocker, blocker);
    while (blocker->job.arrived < 2) usleep(50);
}

static void block_pool(struct blocker *blocker, lowtri_context *context) {
    *blocker = (struct blocker){
        lowtri_context_pool(context), {.threads = 2, .task_count = 2, .meeting = 3}, 0};
    start_blocker(blocker);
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

TEST(a_second_caller_gets_the_cores_that_are_left) {
    static const char *const machines[] = {"core:5 pu:1", "core:5 pu:2", "package:2 core:4 pu:1"};
    for (int i = 0; i < COUNT(machines); i++) {
        lowtri_context *context = fresh_context(machines[i], 2);
        const int left = lowtri_context_topology(context)->usable.core_count - 2;
        struct blocker blocker;
        block_pool(&blocker, context);
        assert_true(run(context, &(struct job){.threads = 8, .task_count = 64, .meeting = left}));
        assert_int_equal(mock.thread_count, 1 + (left - 1));
        release_pool(&blocker);
        lowtri_context_destroy(context);
    }
}

TEST(callers_together_stay_within_the_quota) {
    lowtri_context *context = fresh_context("core:64 pu:2", 4);
    struct topology contained = *lowtri_context_topology(context);
    contained.quota = 4;
    struct pool *pool = lowtri_pool_create(&contained, 4);
    struct blocker blocker = {.pool = pool, .job = {.threads = 2, .task_count = 2, .meeting = 3}};
    start_blocker(&blocker);
    assert_true(run_on(pool, &(struct job){.threads = 4, .task_count = 64, .meeting = 2}));
    assert_int_equal(mock.thread_count, 2);
    release_pool(&blocker);
    lowtri_pool_destroy(pool);
    lowtri_context_destroy(context);
}

/* Its last four cores are the fast ones, which every process would otherwise crowd onto. */
TEST(on_hybrid_cores_each_caller_gets_workers_that_roam_over_both_kinds) {
    lowtri_context *context = fresh_context("core:12 pu:1", 0);
    const struct topology *hybrid = lowtri_context_topology(context);
    hwloc_bitmap_t cores = hwloc_bitmap_alloc();
    for (int is_fast = 0; is_fast < 2; is_fast++) {
        hwloc_bitmap_list_sscanf(cores, is_fast ? "8-11" : "0-7");
        assert_int_equal(hwloc_cpukinds_register(hybrid->hwloc, cores, is_fast, 0, NULL, 0), 0);
    }
    hwloc_bitmap_free(cores);
    struct pool *pool = lowtri_pool_create(hybrid, 12);
    struct blocker blocker = {.pool = pool, .job = {.threads = 2, .task_count = 2, .meeting = 3}};
    start_blocker(&blocker);
    assert_true(run_on(pool, &(struct job){.threads = 4, .task_count = 64, .meeting = 4}));
    assert_int_equal(mock.thread_count, 4);
    for (int worker = 1; worker <= 4; worker++) assert_int_equal(mask_of(worker), 0xffe);
    release_pool(&blocker);
    lowtri_pool_destroy(pool);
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

/* An OpenMP runtime whose places are single CPUs. */
static int places[2];

int omp_get_num_places(void) {
    return COUNT(places);
}

int omp_get_place_num_procs(__attribute__((unused)) int place) {
    return 1;
}

void omp_get_place_proc_ids(int place, int *cpus) {
    *cpus = places[place];
}

static bool find_two_cores(cpu_set_t *whole) {
    assert_int_equal(sched_getaffinity(0, sizeof *whole, whole), 0);
    lowtri_context *context = fresh_context(NULL, 0);
    const struct cpu_list *list = &lowtri_context_topology(context)->usable;
    const bool has_two = lowtri_context_threads(context) >= 2;
    places[0] = list->cpus[0].number;
    places[1] = list->cpus[list->cpu_count - 1].number;
    lowtri_context_destroy(context);
    return has_two;
}

TEST(a_thread_that_openmp_has_bound_gets_all_its_places) {
    cpu_set_t whole;
    if (!find_two_cores(&whole)) skip();
    assert_true(confine_to(places[0]));
    setenv("OMP_PROC_BIND", "true", true);
    lowtri_context *context = fresh_context(NULL, 0);
    assert_int_equal(lowtri_context_threads(context), 2);
    assert_true(meet(context, 2) && workers_are_confined_to(places[1]));
    lowtri_context_destroy(context);
    unsetenv("OMP_PROC_BIND");
    assert_int_equal(sched_setaffinity(0, sizeof whole, &whole), 0);
}

static int64_t workers_of_a_long_call(lowtri_context *context) {
    enum { HEADS = 2, TOKENS = 256, WIDTH = 32 };
    static float rows[HEADS][TOKENS][WIDTH], out[HEADS][TOKENS][WIDTH];
    const lowtri_attention call = {.size = sizeof call,
                                   .batch = 1,
                                   .heads = HEADS,
                                   .queries = TOKENS,
                                   .keys = TOKENS,
                                   .width = WIDTH,
                                   .q.data = rows,
                                   .k.data = rows,
                                   .v.data = rows,
                                   .out.data = out};
    struct trace trace = {0};
    assert_int_equal(lowtri_attend_steered(context, &call, &(struct steering){NULL, &trace}, NULL),
                     LOWTRI_OK);
    return trace.workers;
}

TEST(a_context_made_on_one_core_serves_a_wider_caller_whole) {
    cpu_set_t whole;
    if (!find_two_cores(&whole)) skip();
    assert_true(confine_to(places[0]));
    lowtri_context *unset = fresh_context(NULL, 0), *set = fresh_context(NULL, 1);
    assert_int_equal(workers_of_a_long_call(unset), 1);
    assert_int_equal(sched_setaffinity(0, sizeof whole, &whole), 0);
    assert_true(workers_of_a_long_call(unset) >= 2);
    assert_true(mock.thread_count >= 1);
    assert_int_equal(workers_of_a_long_call(set), 1);
    lowtri_context_destroy(unset);
    lowtri_context_destroy(set);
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
        ISOLATED_TEST(a_team_that_stays_small_roams_again),
        ISOLATED_TEST(small_teams_of_several_processes_are_pinned_to_no_one_cpu),
        ISOLATED_TEST(a_second_caller_gets_the_cores_that_are_left),
        ISOLATED_TEST(callers_together_stay_within_the_quota),
        ISOLATED_TEST(a_thread_that_openmp_has_bound_gets_all_its_places),
        ISOLATED_TEST(a_context_made_on_one_core_serves_a_wider_caller_whole),
        ISOLATED_TEST(on_hybrid_cores_each_caller_gets_workers_that_roam_over_both_kinds),
        ISOLATED_TEST(an_idle_pool_uses_no_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
