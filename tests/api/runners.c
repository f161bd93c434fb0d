#include "tests/api/runners.h"

#include <pthread.h>
#include <stdatomic.h>

struct loop {
    void (*step)(struct loop *loop, int64_t index, int64_t worker);
    int64_t count;
    _Atomic int64_t next, next_worker, failures;

    lowtri_body *body; /* level 2 */
    void *work;
    lowtri_plan *plan; /* level 3 */
    int64_t phase;
};

/* Relaxed, so that the race detector gets no ordering between tasks from the test itself. */
static int64_t take(_Atomic int64_t *counter) {
    return atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

static void *drain(void *argument) {
    struct loop *loop = argument;
    const int64_t worker = take(&loop->next_worker);
    for (int64_t index; (index = take(&loop->next)) < loop->count;) loop->step(loop, index, worker);
    return NULL;
}

static void run_loop(struct loop *loop, enum host host, int64_t threads) {
    if (host == SERIAL || host == REVERSED) {
        for (int64_t i = 0; i < loop->count; i++)
            loop->step(loop, host == SERIAL ? i : loop->count - 1 - i, i % threads);
        return;
    }
    pthread_t others[MOST_THREADS];
    if (host == SHORT_HANDED && threads > 2) threads = 2;
    for (int64_t i = 1; i < threads; i++)
        if (pthread_create(&others[i], NULL, drain, loop) != 0) FAIL("%s", "no thread");
    drain(loop);
    for (int64_t i = 1; i < threads; i++) pthread_join(others[i], NULL);
}

static void call_body(struct loop *loop, int64_t index, __attribute__((unused)) int64_t worker) {
    loop->body(loop->work, index);
}

static void parallel_for(void *host, int64_t count, lowtri_body *body, void *work) {
    const struct team *team = host;
    assert_in_range(count, 0, team->threads);
    struct loop loop = {.step = call_body, .count = count, .body = body, .work = work};
    run_loop(&loop, team->host, team->threads);
}

lowtri_runner runner_for(struct team *team) {
    return (lowtri_runner){sizeof(lowtri_runner), parallel_for, team, team->threads};
}

struct result attend_on(const lowtri_attention *call, enum host host, int64_t threads) {
    struct team team = {host, threads};
    const lowtri_runner runner = runner_for(&team);
    assert_ok(lowtri_attend_on(context, call, &runner, &error));
    return take_result(scene, call);
}

lowtri_plan *new_plan(const lowtri_attention *call, int64_t workers) {
    size_t bytes = 0;
    assert_ok(lowtri_plan_size(context, call, workers, &bytes, &error));
    const int64_t skew = choose(scene, 0, 65);
    lowtri_plan *plan = NULL;
    lowtri_attention *copy = guarded_copy(scene, call, sizeof *call);
    assert_ok(lowtri_plan_init(context, copy, workers,
                               NEW(scene, char, (int64_t)bytes + skew) + skew, bytes, &plan,
                               &error));
    *copy = (lowtri_attention){0};
    return plan;
}

static void run_task(struct loop *loop, int64_t task, int64_t worker) {
    if (lowtri_plan_run(loop->plan, loop->phase, task, worker) != LOWTRI_OK) take(&loop->failures);
}

void run_phases(lowtri_plan *plan, enum host host, int64_t workers) {
    for (int64_t phase = 0; phase < lowtri_plan_phases(plan); phase++) {
        struct loop loop = {.step = run_task,
                            .count = lowtri_plan_tasks(plan, phase),
                            .plan = plan,
                            .phase = phase};
        run_loop(&loop, host, workers);
        assert_int_equal(loop.failures, 0);
    }
}

struct result run_plan(const lowtri_attention *call, lowtri_plan *plan, enum host host,
                       int64_t workers) {
    run_phases(plan, host, workers);
    return take_result(scene, call);
}
