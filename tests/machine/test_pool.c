/* How the pool starts its threads and shares out tasks. */
#include <time.h>
#include <unistd.h>

#include "tests/machine/pool_support.h"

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
        ISOLATED_TEST(groups_stay_in_one_domain_until_it_falls_behind),
        ISOLATED_TEST(an_idle_pool_uses_no_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
