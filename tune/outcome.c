#include "tune/outcome.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/os/environment.h"
#include "dispatch/os/tool_console.h"
#include "tune/coverage.h"
#include "tune/show.h"

static void print_row(const struct row *row) {
    const struct finding *finding = &row->finding;
    const double milliseconds = 1e3 * finding->baseline_seconds;
    printf("%-*s ", PROBLEM_COLUMNS, lowtri_problem_text(&row->problem).chars);
    if (*row->shortage.message)
        printf("not tuned: %s\n", row->shortage.message);
    else if (!finding->is_finished && lowtri_caught_signal())
        printf("not tuned: interrupted\n");
    else if (!finding->is_finished)
        printf("not tuned: out of time; it needs about %.0f s of the --budget\n",
               ceil(row->least_seconds));
    else if (!finding->beats_baseline)
        printf("%10.3f %10.3f %7s  the default was already best\n", milliseconds, milliseconds,
               "-");
    else
        printf("%10.3f %10.3f %6.2fx  %s\n", milliseconds, milliseconds / finding->speedup.median,
               finding->speedup.median, lowtri_tiling_text(&row->problem, &finding->tiling).chars);
    if (finding->is_finished && (row->halvings || row->search.shape.batch > 1)) {
        const struct problem timed = lowtri_shape_problem(&row->search.shape);
        printf("  timed%s as %s, batch %lld\n", row->halvings ? ", to fit the budget," : "",
               lowtri_problem_text(&timed).chars, (long long)row->search.shape.batch);
    }
    if (finding->is_finished && finding->tiling.overrules_algorithm)
        printf("  that algorithm serves %d to %d rows of a KV head\n", row->least_rows,
               row->most_rows);
    if (finding->wrong_candidates)
        printf("  dropped for wrong output, which is a bug in lowtri: %d of the candidates\n",
               finding->wrong_candidates);
}

void lowtri_print_table(const lowtri_context *context, const struct row *rows, int count) {
    printf("%s, %s, threads: %d\n\n", lowtri_context_topology(context)->cpu_name,
           lowtri_context_kernels(context)->name, lowtri_context_threads(context));
    printf("%-*s %10s %10s %7s  %s\n", PROBLEM_COLUMNS, "problem", "default ms", "tuned ms",
           "speedup", "choice");
    for (int i = 0; i < count; i++) print_row(&rows[i]);
}

#ifdef __linux__
/* Single quotes keep a shell from reading anything into a path. */
static void print_for_shell(const char *path) {
    putchar('\'');
    for (; *path; path++) {
        if (*path == '\'') printf("'\\'");
        putchar(*path);
    }
    putchar('\'');
}

static void print_how_to_copy(const char *from, const char *to) {
    printf("  sudo install -D -m 644 -- ");
    print_for_shell(from);
    printf(" %s\n", to);
}
#else
static void print_how_to_copy(const char *from, const char *to) {
    printf("  as an administrator, copy %s\n  to %s\n", from, to);
}
#endif

void lowtri_print_deployment(const lowtri_context *context, const char *path, int recorded) {
    const struct identity identity = lowtri_identify(lowtri_context_topology(context));
    char user_path[MAX_PATH_BYTES], system_folder[MAX_PATH_BYTES], system_path[MAX_PATH_BYTES];
    const bool is_users =
        lowtri_user_profile_path(&identity, user_path) && strcmp(path, user_path) == 0;
    lowtri_system_folder(system_folder);
    lowtri_profile_path_in(system_folder, &identity, system_path);

    printf("\nWrote %d entr%s to %s\n", recorded, recorded == 1 ? "y" : "ies", path);
    printf("Programs load it when they start, %s.\n", is_users ? "if this user runs them"
                                                      : strcmp(path, system_path) == 0
                                                          ? "unless their user has a profile"
                                                          : "if LOWTRI_PROFILE names it");
    if (strcmp(path, system_path) == 0) return;
    printf("To deploy it for services and other users, on any machine like this one:\n");
    print_how_to_copy(path, system_path);
}

lowtri_status lowtri_print_workload_gain(const lowtri_context *context, const char *path,
                                         const struct recording *recording, const struct row *rows,
                                         int count, lowtri_error *error) {
    const lowtri_options options = {.size = sizeof options,
                                    .profile = path,
                                    .threads = lowtri_context_threads(context),
                                    .precision = "default"};
    lowtri_context *tuned = NULL;
    TRY(lowtri_context_create(&options, &tuned, error));
    printf("\n%.1f%% of the recorded time finds an entry.\n",
           100 * lowtri_covered_share(tuned, recording));
    lowtri_context_destroy(tuned);

    struct class_gain gains[MAX_TARGETS];
    int winners = 0;
    for (int i = 0; i < count; i++)
        if (rows[i].finding.beats_baseline)
            gains[winners++] = (struct class_gain){rows[i].problem, rows[i].finding.speedup};
    const struct interval gain = lowtri_expected_gain(context, recording, gains, winners);
    if (winners)
        printf("Expected gain over the defaults: %.2fx [%.2f, %.2f] on the recorded attention.\n",
               gain.median, gain.low, gain.high);
    else
        printf("Expected gain over the defaults: none, as nothing beat them beyond the noise.\n");
    return LOWTRI_OK;
}
