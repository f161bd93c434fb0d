/* lowtri-tune. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/os/environment.h"
#include "dispatch/os/tool_console.h"
#include "measure/timing.h"
#include "tune/progress.h"
#include "tune/show.h"
#include "tune/tuning.h"

enum { EXIT_USAGE = 2 };

static int fail(int exit_status, const lowtri_error *error) {
    (void)fflush(stdout);
    (void)fprintf(stderr, "lowtri-tune: %s\n", error->message);
    return exit_status;
}

/* The system's profile is a fallback for reading: unless told otherwise, we write the user's. */
static void choose_destination(const lowtri_context *context, const struct tune_options *options,
                               char path[MAX_PATH_BYTES]) {
    const struct identity identity = lowtri_identify(lowtri_context_topology(context));
    if (options->profile || lowtri_environment("LOWTRI_PROFILE") ||
        !lowtri_user_profile_path(&identity, path))
        memcpy(path, lowtri_context_profile(context)->path, MAX_PATH_BYTES);
}

static int tune(lowtri_context *context, const struct tune_options *options,
                const struct targets *targets, double start) {
    char path[MAX_PATH_BYTES];
    choose_destination(context, options, path);
    if (lowtri_context_profile(context)->status == PROFILE_REJECTED &&
        strcmp(path, lowtri_context_profile(context)->path) == 0) {
        (void)fprintf(
            stderr,
            "lowtri-tune: %s is rejected: %s\n"
            "It is left as it is. Mend or move it, or name another file with --profile.\n",
            path, lowtri_context_profile(context)->reason.message);
        return EXIT_FAILURE;
    }
    /* A call under way cannot be stopped, so the deadline comes a little early. */
    lowtri_progress_start(start + 0.95 * options->budget_seconds);
    lowtri_error error;
    int exit_status = EXIT_SUCCESS;
    if (lowtri_tune(context, targets, path, &error) != LOWTRI_OK)
        exit_status = fail(EXIT_FAILURE, &error);
    return lowtri_exit_status(exit_status);
}

int main(int argc, char **argv) {
    const double start = lowtri_now();
    lowtri_error error;
    struct tune_options options;
    if (lowtri_use_utf8(&argc, &argv, &error) != LOWTRI_OK) return fail(EXIT_FAILURE, &error);
    if (lowtri_parse_tune_options(argc, argv, &options, &error) != LOWTRI_OK)
        return fail(EXIT_USAGE, &error);
    if (options.action == ACTION_HELP || options.action == ACTION_VERSION) {
        if (options.action == ACTION_HELP)
            lowtri_print_tune_usage();
        else
            printf("lowtri-tune " LOWTRI_VERSION "\n");
        return EXIT_SUCCESS;
    }

    static struct recording calls;
    const struct recording *recording = options.shape.calls_path ? &calls : NULL;
    if (recording && lowtri_flags_calls(&options.shape, &calls, &error) != LOWTRI_OK)
        return fail(EXIT_USAGE, &error);
    if (recording && !options.threads) options.threads = lowtri_recorded_threads(recording);

    const lowtri_options settings = {.size = sizeof settings,
                                     .profile = options.profile,
                                     .threads = options.threads,
                                     .precision = "default"};
    lowtri_context *context = NULL;
    if (lowtri_context_create(&settings, &context, &error) != LOWTRI_OK)
        return fail(EXIT_FAILURE, &error);

    struct targets targets;
    int exit_status = EXIT_SUCCESS;
    const lowtri_status status =
        lowtri_list_targets(context, &options, recording, &targets, &error);
    for (int i = 0; status == LOWTRI_OK && i < targets.model.assumptions.count; i++)
        printf("%s\n", targets.model.assumptions.lines[i]);
    if (status != LOWTRI_OK)
        exit_status = fail(EXIT_USAGE, &error);
    else if (options.action == ACTION_SHOW)
        lowtri_show(context, &targets);
    else
        exit_status = tune(context, &options, &targets, start);
    lowtri_context_destroy(context);
    return exit_status;
}
