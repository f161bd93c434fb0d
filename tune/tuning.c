#include "tune/tuning.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/os/tool_console.h"
#include "measure/probe.h"
#include "tune/profile_writer.h"
#include "tune/progress.h"
#include "tune/search.h"
#include "tune/show.h"

struct row {
    struct problem problem;
    struct search search;
    double least_seconds;
    struct finding finding;
    lowtri_error shortage; /* why there was no memory for it, or empty */
};

/* The best of a few samples, since the first also starts the threads. */
static double probe_peak(lowtri_context *context) {
    double peak = 0;
    for (int sample = 0; sample < 3; sample++)
        peak =
            fmax(peak, lowtri_probe_peak(context, lowtri_context_threads(context),
                                         lowtri_context_kernels(context)->name, PEAK_FMA, 0.005));
    return peak;
}

static void plan_rows(lowtri_context *context, const struct targets *targets, struct row *rows) {
    const double peak = probe_peak(context);
    for (int i = 0; i < targets->count; i++) {
        struct row *row = &rows[i];
        *row = (struct row){.problem = lowtri_shape_problem(&targets->shapes[i])};
        /* Starting from the profile's choice lets a second run build on the first. */
        row->search = (struct search){
            .context = context,
            .shape = targets->shapes[i],
            .baseline = lowtri_default_tiling(lowtri_context_chooser(context), &row->problem),
            .start = lowtri_choose_tiling(lowtri_context_chooser(context), &row->problem),
            .peak_flops = peak,
            .should_stop = lowtri_should_stop};
        const bool fits_memory =
            lowtri_workload_validate(&row->search.shape, &row->shortage) == LOWTRI_OK;
        row->least_seconds = fits_memory ? lowtri_least_search_seconds(&row->search) : INFINITY;
    }
}

/* What is left goes to the rows that still fit, in proportion to their needs. A tenth is held back,
 * so that the last contest ends before the deadline. Zero if the first row does not fit. */
static double share_of_budget(const struct row *rows, int count) {
    const double left = 0.9 * lowtri_seconds_left();
    if (rows[0].least_seconds > left) return 0;
    double needed = 0;
    for (int i = 0; i < count; i++) {
        if (needed + rows[i].least_seconds <= left) needed += rows[i].least_seconds;
    }
    return left * rows[0].least_seconds / needed;
}

/* The default is recorded too, so that a neighbour's entry does not take its place. */
static lowtri_status tune_row(const lowtri_context *context, struct row *row, const char *path,
                              lowtri_error *error) {
    const lowtri_status status = lowtri_search(&row->search, &row->finding, error);
    if (status == LOWTRI_OUT_OF_MEMORY) {
        row->shortage = *error;
        return LOWTRI_OK;
    }
    if (status != LOWTRI_OK || !row->finding.is_finished) return status;
    const struct profile_entry entry = {
        .problem = row->problem,
        .tiling = row->finding.tiling,
        .cores = lowtri_default_threads(lowtri_context_topology(context)),
        .pool_threads = lowtri_context_threads(context),
        .isa_is_fixed = lowtri_context_settings(context)->isa_is_fixed};
    return lowtri_record_entry(context, path, &entry, error);
}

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
    if (finding->wrong_candidates)
        printf("  dropped for wrong output, which is a bug in lowtri: %d of the candidates\n",
               finding->wrong_candidates);
}

static void print_table(const lowtri_context *context, const struct row *rows, int count) {
    printf("%s, %s, threads: %d\n\n", lowtri_context_topology(context)->cpu_name,
           lowtri_context_kernels(context)->name, lowtri_context_threads(context));
    printf("%-*s %10s %10s %7s  %s\n", PROBLEM_COLUMNS, "problem", "default ms", "tuned ms",
           "speedup", "choice");
    for (int i = 0; i < count; i++) print_row(&rows[i]);
}

/* Single quotes keep a shell from reading anything into a path. */
static void print_for_shell(const char *path) {
    putchar('\'');
    for (; *path; path++) {
        if (*path == '\'') printf("'\\'");
        putchar(*path);
    }
    putchar('\'');
}

static void print_deployment(const lowtri_context *context, const char *path, int recorded) {
    const struct identity identity = lowtri_identify(lowtri_context_topology(context));
    char user_path[MAX_PATH_BYTES], system_path[MAX_PATH_BYTES];
    const bool is_users =
        lowtri_user_profile_path(&identity, user_path) && strcmp(path, user_path) == 0;
    lowtri_profile_path_in(SYSTEM_PROFILE_FOLDER, &identity, system_path);

    printf("\nWrote %d entr%s to %s\n", recorded, recorded == 1 ? "y" : "ies", path);
    printf("Programs load it when they start, %s.\n", is_users ? "if this user runs them"
                                                      : strcmp(path, system_path) == 0
                                                          ? "unless their user has a profile"
                                                          : "if LOWTRI_PROFILE names it");
    if (strcmp(path, system_path) == 0) return;
    printf("To deploy it for services and other users, on any machine like this one:\n"
           "  sudo install -D -m 644 -- ");
    print_for_shell(path);
    printf(" %s\n", system_path);
}

lowtri_status lowtri_tune(lowtri_context *context, const struct targets *targets, const char *path,
                          lowtri_error *error) {
    TRY(lowtri_record_entry(context, path, NULL, error));
    struct row rows[MAX_TARGETS] = {0};
    plan_rows(context, targets, rows);

    lowtri_status status = LOWTRI_OK;
    int reached = 0, recorded = 0;
    for (; reached < targets->count && status == LOWTRI_OK; reached++) {
        struct row *row = &rows[reached];
        row->search.seconds = share_of_budget(row, targets->count - reached);
        if (row->search.seconds == 0 || lowtri_caught_signal()) continue;
        lowtri_progress_step(reached + 1, targets->count, lowtri_problem_text(&row->problem).chars);
        status = tune_row(context, row, path, error);
        recorded += status == LOWTRI_OK && row->finding.is_finished;
    }
    lowtri_clear_status();

    print_table(context, rows, status == LOWTRI_OK ? reached : reached - 1);
    if (recorded) print_deployment(context, path, recorded);
    if (recorded || status != LOWTRI_OK) return status;
    return REFUSE(error, "nothing was tuned, so nothing was written%s",
                  lowtri_caught_signal()      ? ""
                  : *rows[0].shortage.message ? "; there is too little memory"
                                              : "; raise --budget");
}
