/* The three levels of the API, for attention and for its backward pass. */
#include "dispatch/api/context.h"
#include "dispatch/api/recording.h"
#include "dispatch/api/steered.h"
#include "dispatch/api/workspace.h"
#include "dispatch/os/clock.h"
#include "dispatch/plan/plan.h"
#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/gradients.h"
#include "dispatch/validate/validate.h"
#include "kernels/contract/float_mode.h"

/* What the caller passed. */
struct order {
    enum purpose purpose;
    const lowtri_attention *call;
    const lowtri_gradients *gradients;
};

static struct order forward(const lowtri_attention *call) {
    return (struct order){TO_ATTEND, call, NULL};
}

static struct order backward(const lowtri_attention *call, const lowtri_gradients *gradients) {
    return (struct order){TO_DIFFERENTIATE, call, gradients};
}

struct valid_order {
    struct call call;
    struct gradient_view gradients;
    struct measured_sequence first;
};

/* Validates the order into `valid`, and makes that the request's. */
static lowtri_status accept(const lowtri_context *context, struct order order,
                            struct valid_order *valid, struct request *request,
                            lowtri_error *error) {
    if (!context) return REFUSE(error, "context is NULL");
    request->chooser = lowtri_context_chooser(context);
    request->call = &valid->call;
    request->first = &valid->first;
    valid->first.workers = 0;
    struct operands operands;
    TRY(lowtri_validate(lowtri_context_kernels(context), lowtri_context_precision(context),
                        order.call, order.purpose, &valid->call, &operands, error));
    if (order.purpose == TO_ATTEND) return LOWTRI_OK;
    request->gradients = &valid->gradients;
    return lowtri_validate_gradients(&valid->call, order.gradients, &valid->gradients, &operands,
                                     error);
}

/* ---- Level 3 ---- */

static lowtri_status measure(const struct request *request, size_t *bytes, lowtri_error *error) {
    TRY(lowtri_check_count("workers", request->workers, 1, LOWTRI_MAX_THREADS, error));
    const struct plan_needs needs = lowtri_measure_plan(request);
    *bytes = lowtri_plan_bytes(&needs, request->workers);
    return LOWTRI_OK;
}

static lowtri_status size_plan(const lowtri_context *context, struct order order, int64_t workers,
                               size_t *bytes, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!bytes) return REFUSE(error, "bytes is NULL");
    struct valid_order valid;
    struct request request = {.workers = workers};
    TRY(accept(context, order, &valid, &request, error));
    return measure(&request, bytes, error);
}

static lowtri_status init_plan(const lowtri_context *context, struct order order, int64_t workers,
                               void *memory, size_t bytes, lowtri_plan **plan,
                               lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!plan) return REFUSE(error, "plan is NULL");
    if (!memory) return REFUSE(error, "memory is NULL");
    struct valid_order valid;
    struct request request = {.workers = workers};
    size_t needed = 0;
    TRY(accept(context, order, &valid, &request, error));
    TRY(measure(&request, &needed, error));
    if (bytes < needed) return REFUSE(error, "bytes is %zu; this plan needs %zu", bytes, needed);
    *plan = lowtri_build_plan(&request, memory);
    (*plan)->stopwatch.recorder = lowtri_context_recorder(context);
    return LOWTRI_OK;
}

lowtri_status lowtri_plan_size(const lowtri_context *context, const lowtri_attention *call,
                               int64_t workers, size_t *bytes, lowtri_error *error) {
    return size_plan(context, forward(call), workers, bytes, error);
}

lowtri_status lowtri_plan_init(const lowtri_context *context, const lowtri_attention *call,
                               int64_t workers, void *memory, size_t bytes, lowtri_plan **plan,
                               lowtri_error *error) {
    return init_plan(context, forward(call), workers, memory, bytes, plan, error);
}

lowtri_status lowtri_backward_plan_size(const lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_gradients *gradients, int64_t workers,
                                        size_t *bytes, lowtri_error *error) {
    return size_plan(context, backward(call, gradients), workers, bytes, error);
}

lowtri_status lowtri_backward_plan_init(const lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_gradients *gradients, int64_t workers,
                                        void *memory, size_t bytes, lowtri_plan **plan,
                                        lowtri_error *error) {
    return init_plan(context, backward(call, gradients), workers, memory, bytes, plan, error);
}

int64_t lowtri_plan_phases(const lowtri_plan *plan) {
    return plan ? plan->phase_count : 0;
}

int64_t lowtri_plan_tasks(const lowtri_plan *plan, int64_t phase) {
    return plan && 0 <= phase && phase < plan->phase_count ? plan->phases[phase].task_count : 0;
}

lowtri_status lowtri_plan_run(lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker) {
    if (!plan || task < 0 || task >= lowtri_plan_tasks(plan, phase) || worker < 0 ||
        worker >= plan->workers)
        return LOWTRI_INVALID_ARGUMENT;
    if (plan->stopwatch.recorder)
        lowtri_run_recorded_task(plan, phase, task, worker);
    else
        lowtri_run_task(plan, phase, task, worker);
    return LOWTRI_OK;
}

/* ---- Levels 1 and 2 ---- */

struct running_phase {
    const lowtri_plan *plan;
    int64_t index;
    _Atomic int64_t next_task;
};

static void run_one(void *work, int64_t task, int worker) {
    const struct running_phase *phase = work;
    lowtri_run_task(phase->plan, phase->index, task, worker);
}

/* Each index takes tasks until none is left, so it matters not how many the host runs at once. */
static void run_until_done(void *work, int64_t worker) {
    struct running_phase *phase = work;
    const int64_t task_count = phase->plan->phases[phase->index].task_count;
    for (;;) {
        const int64_t task = atomic_fetch_add_explicit(&phase->next_task, 1, memory_order_relaxed);
        if (task >= task_count) return;
        lowtri_run_task(phase->plan, phase->index, task, worker);
    }
}

static void run_phases(lowtri_context *context, const lowtri_plan *plan,
                       const lowtri_runner *runner, enum placement placement) {
    for (int64_t index = 0; index < plan->phase_count; index++) {
        const struct phase *phase = &plan->phases[index];
        struct running_phase running = {plan, index, 0};
        const int64_t workers = min64(plan->workers, phase->task_count);
        if (plan->trace) plan->trace->workers = max64(plan->trace->workers, workers);
        if (workers <= 1) {
            run_until_done(&running, 0);
        } else if (runner) {
            runner->parallel_for(runner->host, workers, run_until_done, &running);
        } else {
            const struct task_list tasks = {run_one, &running, phase->task_count,
                                            phase->tasks_per_group};
            lowtri_pool_run(lowtri_context_pool(context), (int)workers, placement, &tasks);
        }
    }
}

struct borrowed_plan {
    lowtri_plan *plan;
    void *workspace;
    enum placement placement;
    int64_t offered_threads;
    size_t bytes;
};

/* The host's float mode is back when this returns, so its parallel_for is called in that. */
static lowtri_status plan_in_workspace(lowtri_context *context, struct order order,
                                       const lowtri_runner *runner, struct steering steering,
                                       struct borrowed_plan *borrowed, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    struct valid_order valid;
    struct request request = {.steering = steering};
    TRY(accept(context, order, &valid, &request, error));
    const int64_t asked = runner ? runner->threads : valid.call.args.threads;
    int64_t offered = asked ? asked : lowtri_context_threads(context);
    request.workers = offered;
    struct plan_needs needs = lowtri_measure_plan(&request);
    const int64_t wider = !asked && needs.could_use_more ? lowtri_context_threads_now(context) : 0;
    if (wider > offered) {
        request.workers = offered = wider;
        needs = lowtri_measure_plan(&request);
    }
    request.workers = needs.useful_workers;
    if (!asked && needs.pool_threads) request.workers = min64(request.workers, needs.pool_threads);
    /* With fewer workers, other heads run whole. */
    if (request.gradients && request.workers < offered) needs = lowtri_measure_plan(&request);

    const size_t bytes = lowtri_plan_bytes(&needs, request.workers);
    void *workspace = lowtri_borrow_workspace(lowtri_context_workspaces(context), bytes);
    if (!workspace)
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for a plan of %zu bytes", bytes);
    *borrowed = (struct borrowed_plan){lowtri_build_plan(&request, workspace), workspace,
                                       needs.placement, offered, bytes};
    return LOWTRI_OK;
}

/* A large workspace goes back to the system, unless touching new pages would slow such a call. */
static bool is_worth_keeping(const struct borrowed_plan *borrowed) {
    enum { LARGE_BYTES = 24 << 20, MOST_BYTES_A_WORKER = 32 << 20, WORK_FOR_A_BYTE = 2000 };
    const double bytes = (double)borrowed->bytes;
    return bytes < LARGE_BYTES || (borrowed->plan->work < WORK_FOR_A_BYTE * bytes &&
                                   bytes < MOST_BYTES_A_WORKER * (double)borrowed->plan->workers);
}

static lowtri_status run(lowtri_context *context, struct order order, const lowtri_runner *runner,
                         const struct steering *steering, lowtri_error *error) {
    /* The tools steer, and their calls are no part of a user's program. */
    struct recorder *recorder = steering || !context ? NULL : lowtri_context_recorder(context);
    const int64_t start = recorder ? lowtri_nanoseconds() : 0;
    struct borrowed_plan borrowed;
    TRY(plan_in_workspace(context, order, runner, steering ? *steering : (struct steering){0},
                          &borrowed, error));
    run_phases(context, borrowed.plan, runner, borrowed.placement);
    if (recorder)
        lowtri_record_plan(recorder, borrowed.plan, borrowed.offered_threads, runner != NULL,
                           lowtri_nanoseconds() - start);
    if (is_worth_keeping(&borrowed))
        lowtri_return_workspace(lowtri_context_workspaces(context), borrowed.workspace);
    else
        lowtri_shrink_workspace(lowtri_context_workspaces(context), borrowed.workspace);
    return LOWTRI_OK;
}

static lowtri_status run_on(lowtri_context *context, struct order order,
                            const lowtri_runner *runner, lowtri_error *error) {
    lowtri_runner host;
    TRY(lowtri_read_runner(&host, runner, error));
    return run(context, order, &host, NULL, error);
}

lowtri_status lowtri_attend_steered(lowtri_context *context, const lowtri_attention *call,
                                    const struct steering *steering, lowtri_error *error) {
    return run(context, forward(call), NULL, steering, error);
}

lowtri_status lowtri_attend(lowtri_context *context, const lowtri_attention *call,
                            lowtri_error *error) {
    return run(context, forward(call), NULL, NULL, error);
}

lowtri_status lowtri_attend_on(lowtri_context *context, const lowtri_attention *call,
                               const lowtri_runner *runner, lowtri_error *error) {
    return run_on(context, forward(call), runner, error);
}

lowtri_status lowtri_backward_steered(lowtri_context *context, const lowtri_attention *call,
                                      const lowtri_gradients *gradients,
                                      const struct steering *steering, lowtri_error *error) {
    return run(context, backward(call, gradients), NULL, steering, error);
}

lowtri_status lowtri_backward(lowtri_context *context, const lowtri_attention *call,
                              const lowtri_gradients *gradients, lowtri_error *error) {
    return run(context, backward(call, gradients), NULL, NULL, error);
}

lowtri_status lowtri_backward_on(lowtri_context *context, const lowtri_attention *call,
                                 const lowtri_gradients *gradients, const lowtri_runner *runner,
                                 lowtri_error *error) {
    return run_on(context, backward(call, gradients), runner, error);
}
