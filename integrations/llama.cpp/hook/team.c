/* One attention call on ggml's team: thread 0 plans, then all of them draw tasks. */
#include "translate.h"

struct buffer {
    void *data;
    size_t bytes;
};

/* ggml sizes its work buffer for its own kernel, so each team borrows one of these for a call. It
 * only grows, and generation then allocates nothing. */
struct job {
    struct buffer tables, plan_memory;
    struct job *next_idle;
};

static const lowtri_error no_memory = {"memory ran out"};

/* NULL if lowtri is not engaged, or memory is short. */
static struct job *borrow_job(struct engine *engine) {
    engine->host.lock();
    struct job *job = engine->idle_jobs;
    if (job) {
        engine->idle_jobs = job->next_idle;
    } else if (lowtri_ggml_engage(engine)) {
        job = calloc(1, sizeof *job);
        if (!job) lowtri_ggml_count_refusal(engine, &no_memory);
    }
    engine->host.unlock();
    return job;
}

/* `refusal` is NULL if the call was served. */
static void return_job(struct engine *engine, struct job *job, const lowtri_error *refusal) {
    engine->host.lock();
    job->next_idle = engine->idle_jobs;
    engine->idle_jobs = job;
    if (refusal)
        lowtri_ggml_count_refusal(engine, refusal);
    else
        engine->served++;
    engine->host.unlock();
}

static bool reserve(struct buffer *buffer, size_t bytes, lowtri_error *error) {
    if (bytes <= buffer->bytes) return true;
    free(buffer->data);
    buffer->data = malloc(bytes);
    buffer->bytes = buffer->data ? bytes : 0;
    if (!buffer->data) *error = no_memory;
    return buffer->data != NULL;
}

/* The team waits for this, so it tries the memory at hand before it asks for a size. */
static lowtri_plan *plan_call(const lowtri_context *context, const lowtri_attention *call,
                              int workers, struct buffer *memory, lowtri_error *error) {
    lowtri_plan *plan = NULL;
    size_t bytes = 0;
    while (lowtri_plan_init(context, call, workers, memory->data, memory->bytes, &plan, error)) {
        if (lowtri_plan_size(context, call, workers, &bytes, error) || bytes <= memory->bytes ||
            !reserve(memory, bytes, error))
            return NULL;
    }
    return plan;
}

static lowtri_plan *plan_piece(const struct engine *engine, const struct ggml_tensor *node,
                               struct piece piece, int workers, struct job *job,
                               lowtri_error *error) {
    if (!lowtri_ggml_understands(&engine->host, node, error) ||
        !reserve(&job->tables, lowtri_ggml_table_bytes(node), error))
        return NULL;
    const lowtri_attention call = lowtri_ggml_translate(node, piece, job->tables.data);
    return plan_call(engine->context, &call, workers, &job->plan_memory, error);
}

/* Every thread gets the plan that thread 0 passes. */
static lowtri_plan *share_plan(const struct ggml_host *host,
                               const struct ggml_compute_params *params, void *plan) {
    if (params->ith == 0) {
        memcpy(params->wdata, &plan, sizeof plan);
        host->set_counter(params->threadpool, 0);
    }
    host->barrier(params->threadpool);
    memcpy(&plan, params->wdata, sizeof plan);
    return plan;
}

/* A thread starts on the task of its own number, and draws one ticket after each task. So a phase
 * uses exactly as many tickets as it has tasks, and the counter needs no reset. */
static void run_plan(const struct ggml_host *host, const struct ggml_compute_params *params,
                     lowtri_plan *plan) {
    int64_t first_ticket = 0;
    for (int64_t phase = 0; phase < lowtri_plan_phases(plan); phase++) {
        const int64_t tasks = lowtri_plan_tasks(plan, phase);
        if (tasks > 0 && first_ticket > 0) host->barrier(params->threadpool);
        for (int64_t task = params->ith; task < tasks;) {
            (void)lowtri_plan_run(plan, phase, task, params->ith);
            task = host->add_to_counter(params->threadpool, 1) - first_ticket + params->nth;
        }
        first_ticket += tasks;
    }
}

static bool serve(struct engine *engine, const struct ggml_compute_params *params,
                  const struct ggml_tensor *node) {
    const struct ggml_host *host = &engine->host;
    struct job *job = params->ith == 0 ? borrow_job(engine) : NULL;
    struct piece piece = lowtri_ggml_first_piece(node);
    lowtri_error refusal;
    lowtri_plan *plan = NULL;
    do {
        if (job) plan = plan_piece(engine, node, piece, params->nth, job, &refusal);
        plan = share_plan(host, params, plan);
        if (plan) run_plan(host, params, plan);
        /* After this, another plan may take the job, and ggml's kernel the work buffer. */
        host->barrier(params->threadpool);
    } while (plan && lowtri_ggml_next_piece(node, &piece));
    if (job) return_job(engine, job, plan ? NULL : &refusal);
    return plan != NULL;
}

/* ggml's tests set use_ref to get the answer that they compare with. */
static bool wants_reference(const struct ggml_compute_params *params) {
#if LOWTRI_GGML_HAS_USE_REF
    return params->use_ref;
#else
    (void)params;
    return false;
#endif
}

void lowtri_ggml_forward(struct engine *engine, const struct ggml_compute_params *params,
                         struct ggml_tensor *node) {
    if (wants_reference(params) || !serve(engine, params, node))
        engine->host.flash_attention(params, node);
}
