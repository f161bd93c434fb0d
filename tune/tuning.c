#include "tune/tuning.h"

#include <math.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/os/tool_console.h"
#include "measure/probe.h"
#include "tune/crossover.h"
#include "tune/outcome.h"
#include "tune/profile_writer.h"
#include "tune/progress.h"
#include "tune/show.h"
#include "tune/stand_in.h"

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
    const bool has_host_threads =
        targets->recording &&
        has_call_trait(&targets->recording->summary.tallies[0].kind, CALL_HOST_THREADS);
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
            .should_stop = lowtri_should_stop,
            .has_host_threads = has_host_threads};
        const bool fits_memory =
            lowtri_workload_validate(&row->search.shape, &row->shortage) == LOWTRI_OK;
        row->least_seconds = fits_memory ? lowtri_least_search_seconds(&row->search) : INFINITY;
    }
}

static bool cut_down(struct row *row) {
    const int64_t least_rows =
        (int64_t)MAX_QUERY_TILE * lowtri_context_threads(row->search.context);
    const int most_halvings = 4; /* a smaller part would say too little about the whole */
    if (isinf(row->least_seconds) || row->halvings == most_halvings ||
        !lowtri_halve_work(&row->search.shape, least_rows))
        return false;
    row->halvings++;
    row->least_seconds = lowtri_least_search_seconds(&row->search);
    return true;
}

/* Times less of the costliest rows until all fit, with room for forecasts that are too low. */
static void fit_to_budget(struct row *rows, int count) {
    const double margin = 1.5;
    bool is_smallest[MAX_TARGETS] = {0};
    for (;;) {
        double needed = 0;
        int costliest = -1;
        for (int i = 0; i < count; i++) {
            if (isinf(rows[i].least_seconds)) continue;
            needed += rows[i].least_seconds;
            if (!is_smallest[i] &&
                (costliest < 0 || rows[i].least_seconds > rows[costliest].least_seconds))
                costliest = i;
        }
        if (costliest < 0 || margin * needed <= lowtri_seconds_left()) return;
        is_smallest[costliest] = !cut_down(&rows[costliest]);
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
    if (row->finding.tiling.overrules_algorithm) {
        const struct range wins = lowtri_find_crossovers(&row->search, &row->finding.tiling);
        row->least_rows = (int32_t)min64(wins.begin, INT32_MAX);
        row->most_rows = (int32_t)min64(wins.end - 1, INT32_MAX);
    }
    const struct profile_entry entry = {
        .least_rows = row->least_rows,
        .most_rows = row->most_rows,
        .problem = row->problem,
        .tiling = row->finding.tiling,
        .cores = lowtri_default_threads(lowtri_context_topology(context)),
        .pool_threads = lowtri_context_threads(context),
        .isa_is_fixed = lowtri_context_settings(context)->isa_is_fixed};
    return lowtri_record_entry(context, path, &entry, error);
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
        fit_to_budget(row, targets->count - reached);
        row->search.seconds = share_of_budget(row, targets->count - reached);
        if (row->search.seconds == 0 || lowtri_caught_signal()) continue;
        lowtri_progress_step(reached + 1, targets->count, lowtri_problem_text(&row->problem).chars);
        status = tune_row(context, row, path, error);
        recorded += status == LOWTRI_OK && row->finding.is_finished;
    }
    lowtri_clear_status();

    lowtri_print_table(context, rows, status == LOWTRI_OK ? reached : reached - 1);
    if (recorded) lowtri_print_deployment(context, path, recorded);
    if (recorded && targets->recording && status == LOWTRI_OK)
        return lowtri_print_workload_gain(context, path, targets->recording, rows, reached, error);
    if (recorded || status != LOWTRI_OK) return status;
    return REFUSE(error, "nothing was tuned, so nothing was written%s",
                  lowtri_caught_signal()      ? ""
                  : *rows[0].shortage.message ? "; there is too little memory"
                                              : "; raise --budget");
}
