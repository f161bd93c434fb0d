/* The three levels of the attention API. */
#include "dispatch/api/context.h"
#include "dispatch/plan/plan.h"
#include "dispatch/validate/tensor.h"
#include "dispatch/validate/validate.h"
#include "kernels/contract/float_mode.h"

/* A plan this small lives on the stack. */
enum { SMALL_PLAN_BYTES = 32 * 1024 };

/* ---- Level 3 ---- */

static lowtri_status prepare(const lowtri_context *context, const lowtri_attention *descriptor,
                             int64_t workers, struct call *call, size_t *bytes,
                             lowtri_error *error) {
    struct operands operands;
    TRY(lowtri_validate(context, descriptor, TO_ATTEND, call, &operands, error));
    TRY(lowtri_check_count("workers", workers, 1, LOWTRI_MAX_THREADS, error));
    const struct plan_needs needs = lowtri_measure_plan(context, call, workers);
    *bytes = lowtri_plan_bytes(&needs, workers);
    return LOWTRI_OK;
}

lowtri_status lowtri_plan_size(const lowtri_context *context, const lowtri_attention *call,
                               int64_t workers, size_t *bytes, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!bytes) return REFUSE(error, "bytes is NULL");
    struct call valid;
    return prepare(context, call, workers, &valid, bytes, error);
}

lowtri_status lowtri_plan_init(const lowtri_context *context, const lowtri_attention *call,
                               int64_t workers, void *memory, size_t bytes, lowtri_plan **plan,
                               lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!plan) return REFUSE(error, "plan is NULL");
    if (!memory) return REFUSE(error, "memory is NULL");
    struct call valid;
    size_t needed = 0;
    TRY(prepare(context, call, workers, &valid, &needed, error));
    if (bytes < needed) return REFUSE(error, "bytes is %zu; this plan needs %zu", bytes, needed);
    *plan = lowtri_build_plan(context, &valid, workers, memory);
    return LOWTRI_OK;
}

lowtri_status lowtri_plan_run(lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker) {
    if (!plan || task < 0 || task >= lowtri_plan_tasks(plan, phase) || worker < 0 ||
        worker >= plan->workers)
        return LOWTRI_INVALID_ARGUMENT;
    lowtri_run_task(plan, phase, task, worker);
    return LOWTRI_OK;
}

/* ---- Levels 1 and 2 ---- */

struct phase {
    lowtri_plan *plan;
    int64_t index, task_count;
    _Atomic int64_t next_task;
};

static void run_one(void *work, int64_t task, int worker) {
    const struct phase *phase = work;
    lowtri_run_task(phase->plan, phase->index, task, worker);
}

/* Each index takes tasks until none is left, so it matters not how many the host runs at once. */
static void run_until_done(void *work, int64_t worker) {
    struct phase *phase = work;
    for (;;) {
        const int64_t task = atomic_fetch_add_explicit(&phase->next_task, 1, memory_order_relaxed);
        if (task >= phase->task_count) return;
        lowtri_run_task(phase->plan, phase->index, task, worker);
    }
}

static void run_phases(lowtri_context *context, lowtri_plan *plan, const lowtri_runner *runner,
                       enum placement placement) {
    for (int64_t index = 0; index < lowtri_plan_phases(plan); index++) {
        struct phase phase = {plan, index, lowtri_plan_tasks(plan, index), 0};
        const int64_t workers = min64(plan->workers, phase.task_count);
        if (workers <= 1) {
            run_until_done(&phase, 0);
        } else if (runner) {
            runner->parallel_for(runner->host, workers, run_until_done, &phase);
        } else {
            const struct sequence_plan *first = plan->sequences;
            const int64_t band = first->band_size * first->block_count * first->part_count;
            const bool attends = index == lowtri_plan_phases(plan) - 1;
            const struct task_list tasks = {run_one, &phase, phase.task_count,
                                            attends ? max64(band, 1) : 1};
            lowtri_pool_run(lowtri_context_pool(context), (int)workers, placement, &tasks);
        }
    }
}

struct staffing {
    int64_t workers;
    size_t bytes;
    enum placement placement;
};

/* Apart from running, so that a host's parallel_for is called in the host's own float mode. */
static lowtri_status staff(const lowtri_context *context, const lowtri_attention *descriptor,
                           const lowtri_runner *runner, struct call *call,
                           struct staffing *staffing, lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    struct operands operands;
    TRY(lowtri_validate(context, descriptor, TO_ATTEND, call, &operands, error));
    const int64_t asked = runner ? runner->threads : call->args.threads;
    const struct plan_needs needs =
        lowtri_measure_plan(context, call, asked ? asked : lowtri_context_threads(context));
    staffing->workers = needs.useful_workers;
    if (!asked && needs.pool_threads)
        staffing->workers = min64(staffing->workers, needs.pool_threads);
    staffing->bytes = lowtri_plan_bytes(&needs, staffing->workers);
    staffing->placement = needs.placement;
    return LOWTRI_OK;
}

static lowtri_plan *build(const lowtri_context *context, const struct call *call, int64_t workers,
                          void *memory) {
    IN_OUR_FLOAT_MODE;
    return lowtri_build_plan(context, call, workers, memory);
}

static lowtri_status attend(lowtri_context *context, const lowtri_attention *descriptor,
                            const lowtri_runner *runner, lowtri_error *error) {
    struct call call;
    struct staffing staffing;
    TRY(staff(context, descriptor, runner, &call, &staffing, error));

    char small[SMALL_PLAN_BYTES];
    void *memory =
        staffing.bytes <= sizeof small ? small : lowtri_borrow_workspace(context, staffing.bytes);
    if (!memory)
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for a plan of %zu bytes",
                           staffing.bytes);
    run_phases(context, build(context, &call, staffing.workers, memory), runner,
               staffing.placement);
    if (memory != small) lowtri_return_workspace(context, memory);
    return LOWTRI_OK;
}

lowtri_status lowtri_attend(lowtri_context *context, const lowtri_attention *call,
                            lowtri_error *error) {
    return attend(context, call, NULL, error);
}

lowtri_status lowtri_attend_on(lowtri_context *context, const lowtri_attention *call,
                               const lowtri_runner *runner, lowtri_error *error) {
    lowtri_runner host;
    TRY(lowtri_read_descriptor(&host, sizeof host, runner, "runner", error));
    if (!host.parallel_for) return REFUSE(error, "runner.parallel_for is NULL");
    TRY(lowtri_check_count("runner.threads", host.threads, 1, LOWTRI_MAX_THREADS, error));
    return attend(context, call, &host, error);
}
