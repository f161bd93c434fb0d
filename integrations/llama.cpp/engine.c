#include "engine.h"

#include <pthread.h>
#include <stdio.h>

static struct engine the_engine;

/* ggml abbreviates its commit, and may append "-dirty" to it or "-dev" to its version. */
static bool same_version(const char *running, const char *built) {
    size_t length = strcspn(running, "-");
    return length == strlen(built) && strncmp(running, built, length) == 0;
}

static bool same_commit(const char *running, const char *built) {
    size_t length = strcspn(running, "-");
    return length > 0 && strncmp(running, built, length) == 0;
}

/* The structs that ggml passes are private, and change while its API version stays put. */
static bool check_host(const struct ggml_host *host, lowtri_error *error) {
    bool complete = host->barrier && host->version && host->commit && host->op_name;
    if (complete && same_version(host->version(), LOWTRI_GGML_VERSION) &&
        same_commit(host->commit(), LOWTRI_GGML_COMMIT) &&
        strcmp(host->op_name(GGML_OP_FLASH_ATTN_EXT), "FLASH_ATTN_EXT") == 0)
        return true;
    (void)snprintf(error->message, sizeof error->message,
                   "it was built against ggml %s (commit %.9s), but this is ggml %s (commit %s)",
                   LOWTRI_GGML_VERSION, LOWTRI_GGML_COMMIT, complete ? host->version() : "unknown",
                   complete ? host->commit() : "unknown");
    return false;
}

/* Those that change anything on ggml's f32 queries. */
static const char *const precision_names[] = {[LOWTRI_PRECISION_DEFAULT] = "default",
                                              [LOWTRI_PRECISION_FAST] = "fast",
                                              [LOWTRI_PRECISION_HALF] = "half"};

static bool read_precision(lowtri_precision *precision, lowtri_error *error) {
    const char *name = getenv("LOWTRI_GGML_PRECISION");
    if (!name || !*name) return true;
    for (size_t i = 0; i < sizeof precision_names / sizeof *precision_names; i++) {
        if (!precision_names[i] || strcmp(name, precision_names[i]) != 0) continue;
        *precision = (lowtri_precision)i;
        return true;
    }
    (void)snprintf(error->message, sizeof error->message,
                   "LOWTRI_GGML_PRECISION is \"%s\", not \"default\", \"half\" or \"fast\"", name);
    return false;
}

static struct engine *engage(const struct ggml_host *host) {
    lowtri_error error;
    if (check_host(host, &error) && read_precision(&the_engine.precision, &error) &&
        lowtri_context_create(NULL, &the_engine.context, &error) == LOWTRI_OK)
        return &the_engine;
    (void)fprintf(stderr, "lowtri: not engaged: %s\n", error.message);
    return NULL;
}

struct engine *lowtri_ggml_engine(const struct ggml_host *host) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct engine *engine;
    static atomic_bool decided;
    if (!atomic_load(&decided)) {
        pthread_mutex_lock(&lock);
        if (!atomic_load(&decided)) engine = engage(host);
        atomic_store(&decided, true);
        pthread_mutex_unlock(&lock);
    }
    return engine;
}

void lowtri_ggml_count_refusal(struct engine *engine, const lowtri_error *reason) {
    if (atomic_fetch_add(&engine->handed_back, 1) == 0) engine->first_refusal = *reason;
}

__attribute__((destructor)) static void report(void) {
    const char *verbose = getenv("LOWTRI_GGML_VERBOSE");
    if (!verbose || !*verbose || strcmp(verbose, "0") == 0) return;
    lowtri_info info = {.size = sizeof info};
    if (!the_engine.context || lowtri_context_info(the_engine.context, &info, NULL) != LOWTRI_OK)
        return;
    long long handed_back = atomic_load(&the_engine.handed_back);
    (void)fprintf(stderr,
                  "lowtri: engaged with %s, %s precision, profile %s (%s): served %lld calls, "
                  "handed %lld back%s%s\n",
                  info.isa, precision_names[the_engine.precision], info.profile_status,
                  info.profile_path, atomic_load(&the_engine.served), handed_back,
                  handed_back ? ", the first because " : "", the_engine.first_refusal.message);
}
