/* The three levels of the attention API. */
#include "dispatch/api/context.h"
#include "dispatch/api/steered.h"
#include "dispatch/api/workspace.h"
#include "dispatch/plan/plan.h"
#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/validate.h"
#include "kernels/contract/float_mode.h"

/* Validates the descriptor into `call`, and makes that the request's. */
static lowtri_status accept(const lowtri_context *context, const lowtri_attention *descriptor,
                            struct call *call, struct request *request, lowtri_error *error) {
    if (!context) return REFUSE(error, "context is NULL");
    request->chooser = lowtri_context_chooser(context);
    request->call = call;
    struct operands operands;
    return lowtri_validate(lowtri_context_kernels(context), descriptor, TO_ATTEND, call, &operands,
                           error);
}

/* ---- Level 3 ---- */

static lowtri_status measure(const struct request *request, size_t *bytes, lowtri_error *error) {
    TRY(lowtri_check_count("workers", request->workers, 1, LOWTRI_MAX_THREADS, error));
    const struct plan_needs needs = lowtri_measure_plan(request);
    *bytes = lowtri_plan_bytes(&needs, request->workers);
    return LOWTRI_OK;
}

lowtri_status lowtri_plan_size(const lowtri_context *context, const lowtri_attention *call,
                               int64_t workers, size_t *bytes, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!bytes) return REFUSE(error, "bytes is NULL");
    struct call valid;
    struct request request = {.workers = workers};
    TRY(accept(context, call, &valid, &request, error));
    return measure(&request, bytes, error);
}

lowtri_status lowtri_plan_init(const lowtri_context *context, const lowtri_attention *call,
                               int64_t workers, void *memory, size_t bytes, lowtri_plan **plan,
                               lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!plan) return REFUSE(error, "plan is NULL");
    if (!memory) return REFUSE(error, "memory is NULL");
    struct call valid;
    struct request request = {.workers = workers};
    size_t needed = 0;
    TRY(accept(context, call, &valid, &request, error));
    TRY(measure(&request, &needed, error));
    if (bytes < needed) return REFUSE(error, "bytes is %zu; this plan needs %zu", bytes, needed);
    *plan = lowtri_build_plan(&request, memory);
    return LOWTRI_OK;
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
};

/* The host's float mode is back when this returns, so its parallel_for is called in that. */
static lowtri_status plan_in_workspace(lowtri_context *context, const lowtri_attention *descriptor,
                                       const lowtri_runner *runner, struct steering steering,
                                       struct borrowed_plan *borrowed, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    struct call call;
    struct request request = {.steering = steering};
    TRY(accept(context, descriptor, &call, &request, error));
    const int64_t asked = runner ? runner->threads : call.args.threads;
    request.workers = asked ? asked : lowtri_context_threads(context);
    const struct plan_needs needs = lowtri_measure_plan(&request);
    request.workers = needs.useful_workers;
    if (!asked && needs.pool_threads) request.workers = min64(request.workers, needs.pool_threads);

    const size_t bytes = lowtri_plan_bytes(&needs, request.workers);
    void *workspace = lowtri_borrow_workspace(lowtri_context_workspaces(context), bytes);
    if (!workspace)
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for a plan of %zu bytes", bytes);
    *borrowed =
        (struct borrowed_plan){lowtri_build_plan(&request, workspace), workspace, needs.placement};
    return LOWTRI_OK;
}

static lowtri_status attend(lowtri_context *context, const lowtri_attention *descriptor,
                            const lowtri_runner *runner, struct steering steering,
                            lowtri_error *error) {
    struct borrowed_plan borrowed;
    TRY(plan_in_workspace(context, descriptor, runner, steering, &borrowed, error));
    run_phases(context, borrowed.plan, runner, borrowed.placement);
    lowtri_return_workspace(lowtri_context_workspaces(context), borrowed.workspace);
    return LOWTRI_OK;
}

lowtri_status lowtri_attend_steered(lowtri_context *context, const lowtri_attention *call,
                                    const struct steering *steering, lowtri_error *error) {
    return attend(context, call, NULL, steering ? *steering : (struct steering){0}, error);
}

lowtri_status lowtri_attend(lowtri_context *context, const lowtri_attention *call,
                            lowtri_error *error) {
    return lowtri_attend_steered(context, call, NULL, error);
}

lowtri_status lowtri_attend_on(lowtri_context *context, const lowtri_attention *call,
                               const lowtri_runner *runner, lowtri_error *error) {
    lowtri_runner host;
    TRY(lowtri_read_descriptor(&host, sizeof host, runner, "runner", error));
    if (!host.parallel_for) return REFUSE(error, "runner.parallel_for is NULL");
    TRY(lowtri_check_count("runner.threads", host.threads, 1, LOWTRI_MAX_THREADS, error));
    return attend(context, call, &host, (struct steering){0}, error);
}
