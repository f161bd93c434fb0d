#include "engine.h"

#include <pthread.h>
#include <stdio.h>

enum {
    MOST_ENGINES = 64,
    /* A program may use flash attention only later, but a server should not be told at its end. */
    UNFUSED_CALLS_BEFORE_WARNING = 1000,
};

static struct engine engines[MOST_ENGINES];
static atomic_int engine_count;
static atomic_llong unfused_calls;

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

static void warn_of_rejected_profile(const lowtri_context *context) {
    lowtri_info info = {.size = sizeof info};
    if (lowtri_context_info(context, &info, NULL) || strcmp(info.profile_status, "rejected") != 0)
        return;
    (void)fprintf(stderr,
                  "lowtri: the profile %s is rejected, so attention runs untuned: %s. Remove it "
                  "and run lowtri-tune, or name another in LOWTRI_PROFILE\n",
                  info.profile_path, info.profile_reason);
}

static void engage(struct engine *engine, host_finder *find_host) {
    lowtri_error error;
    if (find_host(engine->caller, &engine->host, &error) &&
        read_precision(&engine->precision, &error) &&
        lowtri_context_create(NULL, &engine->context, &error) == LOWTRI_OK) {
        say_engaged(engine, "");
        warn_of_rejected_profile(engine->context);
    } else {
        (void)fprintf(stderr, "lowtri: not engaged: %s\n", error.message);
    }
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
    (void)fprintf(stderr,
                  "lowtri: handed a call back to ggml, because %s. Such calls run at ggml's speed; "
                  "docs/llama-cpp.md lists what is served\n",
                  reason->message);
}

static void warn_if_never_reached(void) {
    if (atomic_load(&engine_count) > 0) return;
    (void)fputs("lowtri: attention ran without flash attention, so it never reached lowtri. Turn "
                "that on: -fa on for llama.cpp, or Llama(..., flash_attn=True) in Python\n",
                stderr);
}

void lowtri_ggml_count_unfused(void) {
    if (atomic_fetch_add(&unfused_calls, 1) + 1 == UNFUSED_CALLS_BEFORE_WARNING)
        warn_if_never_reached();
}

/* Returns false after a warning. */
static bool save_recording(lowtri_context *context) {
    lowtri_error error;
    if (!context || lowtri_save_recording(context, &error) == LOWTRI_OK) return true;
    (void)fprintf(stderr,
                  "lowtri: %s. Run again with LOWTRI_RECORD set to a file that stays writable\n",
                  error.message);
    return false;
}

__attribute__((destructor)) static void report(void) {
    const long long unfused = atomic_load(&unfused_calls);
    if (0 < unfused && unfused < UNFUSED_CALLS_BEFORE_WARNING) warn_if_never_reached();
    bool is_saved = true;
    for (int i = 0; i < atomic_load(&engine_count); i++) {
        is_saved = is_saved && save_recording(engines[i].context);
        const long long handed_back = atomic_load(&engines[i].handed_back);
        char counts[2 * sizeof(lowtri_error)];
        (void)snprintf(counts, sizeof counts, ": served %lld calls, handed %lld back%s%s",
                       atomic_load(&engines[i].served), handed_back,
                       handed_back ? ", the first because " : "", engines[i].first_refusal.message);
        say_engaged(&engines[i], counts);
    }
}
