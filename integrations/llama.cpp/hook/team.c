/* One attention call on ggml's team: thread 0 plans, then all of them draw tasks. */
#include <pthread.h>
#include <stdio.h>

#include "translate.h"

struct buffer {
    void *data;
    size_t bytes;
};

/* ggml sizes its work buffer for its own kernel, so each thread that leads a team keeps this. It
 * only grows, and generation then allocates nothing. */
struct job {
    lowtri_plan *plan;
    atomic_llong tickets;
    struct buffer tables, plan_memory;
};

static pthread_key_t job_key;
static bool has_job_key;

static void destroy_job(void *pointer) {
    struct job *job = pointer;
    free(job->tables.data);
    free(job->plan_memory.data);
    free(job);
}

static void create_job_key(void) {
    has_job_key = pthread_key_create(&job_key, destroy_job) == 0;
}

/* ggml may unload this code before its threads end. */
__attribute__((destructor)) static void delete_job_key(void) {
    if (has_job_key) pthread_key_delete(job_key);
}

static struct job *own_job(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_job_key);
    if (!has_job_key) return NULL;
    struct job *job = pthread_getspecific(job_key);
    if (job) return job;
    job = calloc(1, sizeof *job);
    if (pthread_setspecific(job_key, job) == 0) return job;
    free(job);
    return NULL;
}

static bool reserve(struct buffer *buffer, size_t bytes) {
    if (bytes <= buffer->bytes) return true;
    free(buffer->data);
    buffer->data = malloc(bytes);
    buffer->bytes = buffer->data ? bytes : 0;
    return buffer->data != NULL;
}

static struct job *refuse(lowtri_error *error, const char *reason) {
    (void)snprintf(error->message, sizeof error->message, "%s", reason);
    return NULL;
}

static struct job *plan_job(const struct engine *engine, const struct ggml_tensor *node,
                            struct piece piece, int workers, lowtri_error *error) {
    if (!lowtri_ggml_understands(&engine->host, node, error)) return NULL;
    struct job *job = own_job();
    if (!job || !reserve(&job->tables, lowtri_ggml_table_bytes(node)))
        return refuse(error, "memory ran out");

    lowtri_attention call = lowtri_ggml_translate(node, piece, job->tables.data);
    call.precision = engine->precision;
    size_t bytes;
    if (lowtri_plan_size(engine->context, &call, workers, &bytes, error) != LOWTRI_OK) return NULL;
    if (!reserve(&job->plan_memory, bytes)) return refuse(error, "memory ran out");
    if (lowtri_plan_init(engine->context, &call, workers, job->plan_memory.data, bytes, &job->plan,
                         error) != LOWTRI_OK)
        return NULL;
    atomic_store_explicit(&job->tickets, 0, memory_order_relaxed);
    return job;
}

/* A thread starts on the task of its own number, and draws one ticket after each task. So a phase
 * uses exactly as many tickets as it has tasks, and the counter needs no reset. ggml's own barrier
 * after the node ends the last phase. */
static void run_job(const struct ggml_host *host, const struct ggml_compute_params *params,
                    struct job *job) {
    int64_t first_ticket = 0;
    for (int64_t phase = 0; phase < lowtri_plan_phases(job->plan); phase++) {
        const int64_t tasks = lowtri_plan_tasks(job->plan, phase);
        if (tasks > 0 && first_ticket > 0) host->barrier(params->threadpool);
        for (int64_t task = params->ith; task < tasks;) {
            (void)lowtri_plan_run(job->plan, phase, task, params->ith);
            int64_t ticket = atomic_fetch_add_explicit(&job->tickets, 1, memory_order_relaxed);
            task = params->nth + ticket - first_ticket;
        }
        first_ticket += tasks;
    }
}

static bool serve_piece(struct engine *engine, const struct ggml_compute_params *params,
                        const struct ggml_tensor *node, struct piece piece) {
    const struct ggml_host *host = &engine->host;
    void *job = NULL;
    if (params->ith == 0) {
        lowtri_error error;
        job = plan_job(engine, node, piece, params->nth, &error);
        if (!job) lowtri_ggml_count_refusal(engine, &error);
        memcpy(params->wdata, &job, sizeof job);
    }
    host->barrier(params->threadpool);
    memcpy(&job, params->wdata, sizeof job);

    if (job)
        run_job(host, params, job);
    else /* all must have read the answer before ggml's kernel overwrites it */
        host->barrier(params->threadpool);
    return job != NULL;
}

static bool serve(struct engine *engine, const struct ggml_compute_params *params,
                  const struct ggml_tensor *node) {
    struct piece piece = lowtri_ggml_first_piece(node);
    for (;;) {
        if (!serve_piece(engine, params, node, piece)) return false;
        if (!lowtri_ggml_next_piece(node, &piece)) break;
        engine->host.barrier(params->threadpool); /* the next plan takes this one's memory */
    }
    if (params->ith == 0) atomic_fetch_add_explicit(&engine->served, 1, memory_order_relaxed);
    return true;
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
    if (!engine->context || wants_reference(params) || !serve(engine, params, node))
        engine->host.flash_attention(params, node);
}
