#include "engine.h"

#include <stdio.h>

/* A program may use flash attention only later, but a server should not be told at its end. */
enum { UNFUSED_CALLS_BEFORE_WARNING = 1000 };

static bool is_verbose(void) {
    const char *verbose = getenv("LOWTRI_GGML_VERBOSE");
    return verbose && *verbose && strcmp(verbose, "0") != 0;
}

static void say_engaged(const lowtri_context *context, const char *ending) {
    lowtri_info info = {.size = sizeof info};
    if (!is_verbose() || lowtri_context_info(context, &info, NULL) != LOWTRI_OK) return;
    (void)fprintf(stderr, "lowtri: engaged with %s, %s precision, profile %s (%s)%s\n", info.isa,
                  info.precision, info.profile_status, info.profile_path, ending);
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

static void ask_for_report(struct engine *engine) {
    if (engine->at_exit) (void)atexit(engine->at_exit);
    engine->at_exit = NULL;
}

bool lowtri_ggml_engage(struct engine *engine) {
    if (engine->has_decided) return engine->context != NULL;
    engine->has_decided = true;
    lowtri_error error;
    if (lowtri_context_create(NULL, &engine->context, &error) != LOWTRI_OK) {
        (void)fprintf(stderr, "lowtri: not engaged: %s\n", error.message);
        return false;
    }
    ask_for_report(engine);
    say_engaged(engine->context, "");
    warn_of_rejected_profile(engine->context);
    return true;
}

void lowtri_ggml_count_refusal(struct engine *engine, const lowtri_error *reason) {
    if (engine->handed_back++ > 0) return;
    engine->first_refusal = *reason;
    (void)fprintf(stderr,
                  "lowtri: handed a call back to ggml, because %s. Such calls run at ggml's speed; "
                  "docs/reference/llama-cpp.md lists what is served\n",
                  reason->message);
}

static void warn_if_never_reached(const struct engine *engine) {
    if (engine->has_decided) return;
    (void)fputs("lowtri: attention ran without flash attention, so it never reached lowtri. Turn "
                "that on: -fa on for llama.cpp, or Llama(..., flash_attn=True) in Python\n",
                stderr);
}

void lowtri_ggml_count_unfused(struct engine *engine) {
    ask_for_report(engine);
    if (++engine->unfused == UNFUSED_CALLS_BEFORE_WARNING) warn_if_never_reached(engine);
}

void lowtri_ggml_report(const struct engine *engine) {
    if (0 < engine->unfused && engine->unfused < UNFUSED_CALLS_BEFORE_WARNING)
        warn_if_never_reached(engine);
    if (!engine->context) return;

    lowtri_error error;
    if (lowtri_save_recording(engine->context, &error) != LOWTRI_OK)
        (void)fprintf(
            stderr, "lowtri: %s. Run again with LOWTRI_RECORD set to a file that stays writable\n",
            error.message);
    char counts[2 * sizeof error];
    (void)snprintf(counts, sizeof counts, ": served %lld calls, handed %lld back%s%s",
                   engine->served, engine->handed_back,
                   engine->handed_back ? ", the first because " : "",
                   engine->first_refusal.message);
    say_engaged(engine->context, counts);
}
