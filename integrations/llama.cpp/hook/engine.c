#include "engine.h"

#include <pthread.h>
#include <stdio.h>

enum { MOST_ENGINES = 64 };

static struct engine engines[MOST_ENGINES];
static atomic_int engine_count;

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

static bool is_verbose(void) {
    const char *verbose = getenv("LOWTRI_GGML_VERBOSE");
    return verbose && *verbose && strcmp(verbose, "0") != 0;
}

static void say_engaged(const struct engine *engine, const char *ending) {
    lowtri_info info = {.size = sizeof info};
    if (!is_verbose() || !engine->context ||
        lowtri_context_info(engine->context, &info, NULL) != LOWTRI_OK)
        return;
    (void)fprintf(stderr, "lowtri: engaged with %s, %s precision, profile %s (%s)%s\n", info.isa,
                  precision_names[engine->precision], info.profile_status, info.profile_path,
                  ending);
}

static void engage(struct engine *engine, host_finder *find_host) {
    lowtri_error error;
    if (find_host(engine->caller, &engine->host, &error) &&
        read_precision(&engine->precision, &error) &&
        lowtri_context_create(NULL, &engine->context, &error) == LOWTRI_OK)
        say_engaged(engine, "");
    else
        (void)fprintf(stderr, "lowtri: not engaged: %s\n", error.message);
}

static struct engine *known_engine(const void *caller) {
    for (int i = 0, count = atomic_load(&engine_count); i < count; i++)
        if (engines[i].caller == caller) return &engines[i];
    return NULL;
}

struct engine *lowtri_ggml_engine(const void *caller, host_finder *find_host) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct engine *engine = known_engine(caller);
    if (engine) return engine;
    pthread_mutex_lock(&lock);
    engine = known_engine(caller);
    if (!engine && atomic_load(&engine_count) < MOST_ENGINES) {
        engine = &engines[atomic_load(&engine_count)];
        engine->caller = caller;
        engage(engine, find_host);
        atomic_fetch_add(&engine_count, 1);
    }
    pthread_mutex_unlock(&lock);
    return engine;
}

void lowtri_ggml_count_refusal(struct engine *engine, const lowtri_error *reason) {
    if (atomic_fetch_add(&engine->handed_back, 1) > 0) return;
    engine->first_refusal = *reason;
    if (is_verbose())
        (void)fprintf(stderr, "lowtri: handed a call back to ggml, because %s\n", reason->message);
}

__attribute__((destructor)) static void report(void) {
    for (int i = 0; i < atomic_load(&engine_count); i++) {
        const long long handed_back = atomic_load(&engines[i].handed_back);
        char counts[2 * sizeof(lowtri_error)];
        (void)snprintf(counts, sizeof counts, ": served %lld calls, handed %lld back%s%s",
                       atomic_load(&engines[i].served), handed_back,
                       handed_back ? ", the first because " : "", engines[i].first_refusal.message);
        say_engaged(&engines[i], counts);
    }
}
