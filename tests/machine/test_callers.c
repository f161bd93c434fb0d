/* Several callers on one pool, forked children among them. */
#include <hwloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/machine/pool_support.h"

static void share_the_pool_of(const char *machine) {
    lowtri_context *context = fresh_context(machine, 0);
    pthread_t callers[4];
    for (int i = 0; i < COUNT(callers); i++) callers[i] = start_thread(run_assorted_jobs, context);
    for (int i = 0; i < COUNT(callers); i++) {
        void *result = NULL;
        pthread_join(callers[i], &result);
        assert_non_null(result);
    }
    lowtri_context_destroy(context);
}

TEST(callers_share_the_pool) {
    share_the_pool_of("l3:2 core:1 pu:1");
    share_the_pool_of("core:12 pu:1"); /* where several teams grow at once */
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

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(callers_share_the_pool),
        ISOLATED_TEST(a_second_caller_works_alone_then_takes_the_pool),
        ISOLATED_TEST(a_second_caller_gets_the_cores_that_are_left),
        ISOLATED_TEST(callers_together_stay_within_the_quota),
        ISOLATED_TEST(on_hybrid_cores_each_caller_gets_workers_that_roam_over_both_kinds),
        ISOLATED_TEST(a_forked_child_gets_threads_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
