#include "tune/outcome.h"

#include <cmath>

#include "measure/command/text.h"
#include "tune/show.h"

extern "C" {
#include "dispatch/os/environment.h"
}

static void print_row(const Row &row) {
    const finding &found = row.finding;
    const problem asked = lowtri_shape_problem(&row.target);
    const double milliseconds = 1e3 * found.baseline_seconds;
    std::printf("%-*s ", PROBLEM_COLUMNS, problem_text(asked).c_str());
    if (*row.shortage.message)
        std::printf("not tuned: %s\n", row.shortage.message);
    else if (!found.is_finished && lowtri_caught_signal())
        std::printf("not tuned: interrupted\n");
    else if (!found.is_finished)
        std::printf("not tuned: out of time; it needs about %.0f s of the --budget\n",
                    std::ceil(row.least_seconds));
    else if (!found.beats_baseline)
        std::printf("%10.3f %10.3f %7s  the default was already best\n", milliseconds, milliseconds,
                    "-");
    else
        std::printf("%10.3f %10.3f %6.2fx  %s\n", milliseconds, milliseconds / found.speedup.median,
                    found.speedup.median, tiling_text(asked, found.tiling).c_str());
    if (const shape &timed = row.search.shape;
        found.is_finished && (row.halvings || timed.batch > 1))
        std::printf("  timed%s as %s, batch %d\n", row.halvings ? ", to fit the budget," : "",
                    problem_text(lowtri_shape_problem(&timed)).c_str(), int(timed.batch));
    if (found.is_finished && found.tiling.overrules_algorithm)
        std::printf("  that algorithm serves %d to %d rows of a KV head\n", row.entry.least_rows,
                    row.entry.most_rows);
    if (found.wrong_candidates)
        std::printf("  dropped for wrong output, which is a bug in lowtri: %d of the candidates\n",
                    found.wrong_candidates);
}

void print_table(const lowtri_context *context, const std::vector<Row> &rows) {
    std::printf("%s\n\n%-*s %10s %10s %7s  %s\n", context_text(context).c_str(), PROBLEM_COLUMNS,
                "problem", "default ms", "tuned ms", "speedup", "choice");
    for (const Row &row : rows) print_row(row);
}

void print_deployment(const lowtri_context *context, const std::string &path, int recorded) {
    const identity machine = lowtri_identify(lowtri_context_topology(context));
    char user_path[MAX_PATH_BYTES], system_folder[MAX_PATH_BYTES], system_path[MAX_PATH_BYTES];
    const bool is_users = lowtri_user_profile_path(&machine, user_path) && path == user_path;
    lowtri_system_folder(system_folder);
    lowtri_profile_path_in(system_folder, &machine, system_path);

    std::printf("\nWrote %d entr%s to %s\n", recorded, recorded == 1 ? "y" : "ies", path.c_str());
    std::printf("Programs load it when they start, %s.\n", is_users ? "if this user runs them"
                                                           : path == system_path
                                                               ? "unless their user has a profile"
                                                               : "if LOWTRI_PROFILE names it");
    if (path == system_path) return;
    std::puts("To deploy it for services and other users, on any machine like this one:");
#ifdef __linux__
    std::printf("  sudo install -D -m 644 -- %s %s\n", shell_word(path).c_str(), system_path);
#else
    std::printf("  as an administrator, copy %s\n  to %s\n", path.c_str(), system_path);
#endif
}

void print_workload_gain(const lowtri_context *context, const std::string &path,
                         const recording &calls, const std::vector<Row> &rows) {
    const Context tuned = make_context("", path, lowtri_context_threads(context));
    std::printf("\n%.1f%% of the recorded time finds an entry.\n",
                covered_percent(tuned.get(), calls));

    /* At one point of the intervals. Calls of a class that nothing won gain nothing. */
    const auto gain = [&](double interval::*point) {
        double after = calls.seconds;
        for (int i = 0; i < calls.summary.count; i++)
            for (const Row &row : rows)
                if (row.finding.beats_baseline &&
                    is_same_class(context, calls.shapes[i], row.target))
                    after -= seconds_of(&calls.summary.tallies[i]) *
                             (1 - 1 / row.finding.speedup.*point);
        return calls.seconds / after;
    };
    if (gain(&interval::median) > 1)
        std::printf(
            "Expected gain over the defaults: %.2fx [%.2f, %.2f] on the recorded attention.\n",
            gain(&interval::median), gain(&interval::low), gain(&interval::high));
    else
        std::puts("Expected gain over the defaults: none, as nothing beat them beyond the noise.");
}
