#include "tune/tuning.h"

#include <cmath>
#include <csignal>

#include "measure/command/text.h"
#include "tune/outcome.h"
#include "tune/show.h"

extern "C" {
#include "tune/crossover.h"
#include "tune/profile_writer.h"
#include "tune/stand_in.h"
}

namespace {

using Rows = std::vector<Row>;

/* A search asks whether to stop through a plain function, which finds the run here. */
struct {
    double deadline, shown_seconds;
    size_t step, steps;
    std::string subject;
} run;

double seconds_left() {
    return std::max(0.0, run.deadline - lowtri_now());
}

void draw() {
    show_progress(run.step, run.steps, run.subject, run.shown_seconds = std::ceil(seconds_left()));
}

/* On a terminal, this also keeps the time left up to date. */
bool should_stop() {
    if (std::ceil(seconds_left()) < run.shown_seconds && lowtri_status_is_live()) draw();
    return lowtri_caught_signal() || seconds_left() == 0;
}

Rows plan_rows(lowtri_context *context, const std::vector<shape> &targets, const recording *calls) {
    const double peak = fma_peak(context);
    const bool has_host_threads =
        calls && has_call_trait(&calls->summary.tallies[0].kind, CALL_HOST_THREADS);
    Rows rows;
    for (const shape &target : targets) {
        Row &row = rows.emplace_back();
        row.target = target;
        /* Starting from the profile's choice lets a second run build on the first. */
        row.search = {context,
                      target,
                      default_tiling(context, target),
                      chosen_tiling(context, target),
                      peak,
                      0,
                      should_stop,
                      has_host_threads};
        const bool fits_memory = lowtri_workload_validate(&target, &row.shortage) == LOWTRI_OK;
        row.least_seconds = fits_memory ? lowtri_least_search_seconds(&row.search) : INFINITY;
    }
    return rows;
}

bool cut_down(Row &row) {
    constexpr int MOST_HALVINGS = 4; /* a smaller part would say too little about the whole */
    const int64_t least_rows = int64_t{MAX_QUERY_TILE} * lowtri_context_threads(row.search.context);
    if (row.halvings == MOST_HALVINGS || !lowtri_halve_work(&row.search.shape, least_rows))
        return false;
    row.halvings++;
    row.least_seconds = lowtri_least_search_seconds(&row.search);
    return true;
}

/* Times less of the costliest rows until all fit, with room for forecasts that are too low. */
void fit_to_budget(Rows::iterator first, Rows::iterator end) {
    constexpr double MARGIN = 1.5;
    for (;;) {
        double needed = 0;
        auto costliest = end;
        for (auto row = first; row != end; row++) {
            if (std::isinf(row->least_seconds)) continue;
            needed += row->least_seconds;
            if (!row->is_smallest &&
                (costliest == end || row->least_seconds > costliest->least_seconds))
                costliest = row;
        }
        if (costliest == end || MARGIN * needed <= seconds_left()) return;
        costliest->is_smallest = !cut_down(*costliest);
    }
}

/* What is left goes to the rows that still fit, in proportion to their needs. A tenth is held back,
 * so that the last contest ends before the deadline. Zero if the first row does not fit. */
double share_of_budget(Rows::iterator first, Rows::iterator end) {
    const double left = 0.9 * seconds_left();
    if (first->least_seconds > left) return 0;
    double needed = 0;
    for (auto row = first; row != end; row++)
        if (needed + row->least_seconds <= left) needed += row->least_seconds;
    return left * first->least_seconds / needed;
}

/* The default is recorded too, so that a neighbour's entry does not take its place. */
lowtri_status tune_row(const lowtri_context *context, Row &row, const char *path,
                       lowtri_error *error) {
    const lowtri_status status = lowtri_search(&row.search, &row.finding, error);
    if (status == LOWTRI_OUT_OF_MEMORY) {
        row.shortage = *error;
        return LOWTRI_OK;
    }
    if (status != LOWTRI_OK || !row.finding.is_finished) return status;
    profile_entry &entry = row.entry;
    if (row.finding.tiling.overrules_algorithm) {
        const range wins = lowtri_find_crossovers(&row.search, &row.finding.tiling);
        entry.least_rows = int32_t(min64(wins.begin, INT32_MAX));
        entry.most_rows = int32_t(min64(wins.end - 1, INT32_MAX));
    }
    entry.problem = lowtri_shape_problem(&row.target);
    entry.tiling = row.finding.tiling;
    entry.cores = lowtri_default_threads(lowtri_context_topology(context));
    entry.pool_threads = lowtri_context_threads(context);
    entry.isa_is_fixed = lowtri_context_settings(context)->isa_is_fixed;
    return lowtri_record_entry(context, path, &entry, error);
}

} // namespace

void tune(lowtri_context *context, const std::vector<shape> &targets, const recording *calls,
          const std::string &path, double deadline) {
    run = {deadline, 0, 0, targets.size(), {}};
    for (const int number : {SIGINT, SIGTERM}) lowtri_catch_signal(number);
    must(lowtri_record_entry, context, path.c_str(), nullptr);
    Rows rows = plan_rows(context, targets, calls);
    lowtri_error error{};
    int recorded = 0;
    auto row = rows.begin();
    for (; row != rows.end(); row++) {
        fit_to_budget(row, rows.end());
        row->search.seconds = share_of_budget(row, rows.end());
        if (row->search.seconds == 0 || lowtri_caught_signal()) continue;
        run.step = row - rows.begin() + 1;
        run.subject = problem_text(lowtri_shape_problem(&row->target));
        draw();
        if (tune_row(context, *row, path.c_str(), &error) != LOWTRI_OK) break;
        recorded += row->finding.is_finished;
    }
    lowtri_clear_status();

    print_table(context, {rows.begin(), row});
    if (recorded) print_deployment(context, path, recorded);
    if (row != rows.end()) throw std::runtime_error(error.message);
    if (!recorded)
        throw std::runtime_error(std::string("nothing was tuned, so nothing was written") +
                                 (lowtri_caught_signal()      ? ""
                                  : *rows[0].shortage.message ? "; there is too little memory"
                                                              : "; raise --budget"));
    if (calls) print_workload_gain(context, path, *calls, rows);
}
