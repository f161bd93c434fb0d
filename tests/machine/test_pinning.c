/* Which CPUs the workers may run on. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "dispatch/api/steered.h"
#include "tests/machine/pool_support.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(the_caller_keeps_its_affinity_and_signals),
        ISOLATED_TEST(a_full_team_gives_way_to_a_caller_that_moves),
        ISOLATED_TEST(a_small_team_roams_but_not_onto_the_callers_core),
        ISOLATED_TEST(a_team_that_stays_small_roams_again),
        ISOLATED_TEST(small_teams_of_several_processes_are_pinned_to_no_one_cpu),
        ISOLATED_TEST(workers_follow_the_callers_affinity_mask),
        ISOLATED_TEST(a_thread_that_openmp_has_bound_gets_all_its_places),
        ISOLATED_TEST(a_context_made_on_one_core_serves_a_wider_caller_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
