/* lowtri-report: what attention costs on this machine, and what masking buys. */
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "bench/report/answer.h"
#include "bench/report/compare.h"
#include "bench/report/design.h"
#include "bench/report/files.h"
#include "bench/report/schedule.h"
#include "bench/report/tables.h"
#include "measure/command/text.h"

namespace {

enum ExitCode { DONE = 0, FAILED_VERDICT = 1, BAD_INPUT = 2, INTERRUPTED = 128 + SIGINT };

std::string utc_now() {
    const std::time_t now = std::time(nullptr);
    char text[32];
    return {text, std::strftime(text, sizeof text, "%FT%TZ", std::gmtime(&now))};
}

ExitCode self_check(const Options &options, lowtri_context *context) {
    std::vector<Experiment> runs = design_self_check(options, context);
    run_within_budget(options, runs, context);
    for (const Experiment &run : runs)
        if (!run.rounds)
            throw std::runtime_error("the ten runs of --self-check do not fit; raise --budget");
    Table table{"", "One kernel against itself", {"rounds", "speedup", "holds 1.0"}, {}};
    int held = 0;
    for (const Experiment &run : runs) {
        const Speedup speedup = run.contenders.back().speedup.value();
        const bool holds = speedup.low <= 1 && 1 <= speedup.high;
        held += holds;
        table.rows.push_back(
            {std::to_string(run.rounds),
             format("%.4fx [%.4f, %.4f]", speedup.median, speedup.low, speedup.high),
             holds ? "yes" : "no"});
    }
    print_table(table);
    std::printf("\nThe interval held 1.0 in %d of %zu runs.\n", held, runs.size());
    return held >= 9 ? DONE : FAILED_VERDICT;
}

ExitCode make_report(const Options &options, lowtri_context *context) {
    Report report{options, context, info_of(context), utc_now(),
                  design_experiments(options, context)};
    if (!options.out.empty()) prepare_folder(options.out);
    lowtri_catch_signal(SIGINT); /* the first Ctrl-C keeps what is finished */
    run_within_budget(options, report.experiments, context);
    const auto is_measured = [](const Experiment &experiment) { return experiment.rounds > 0; };
    if (std::none_of(report.experiments.begin(), report.experiments.end(), is_measured))
        return INTERRUPTED; /* and an earlier report in the folder is kept */
    print_report(report);
    if (options.out.empty()) {
        std::printf("\nFor charts, JSON and CSV, add --out DIR.\n");
    } else {
        write_files(report, options.out);
        std::printf("\nWrote report.html, report.json and report.csv in %s\n",
                    printable(options.out).c_str());
    }
    return lowtri_caught_signal() ? INTERRUPTED : DONE;
}

ExitCode run(const Options &options) {
    if (!options.compare.empty())
        return compare_reports(options.compare[0], options.compare[1],
                               options.tolerance_percent / 100)
                   ? FAILED_VERDICT
                   : DONE;
    const kernel_set *kernels = nullptr;
    if (!options.isa.empty()) must(lowtri_find_kernels, options.isa.c_str(), "--isa", &kernels);
    const Context context = make_context(options.isa, options.profile, options.threads);
    return (options.self_check ? self_check : make_report)(options, context.get());
}

} // namespace

int main(int argc, char **argv) {
    try {
        const std::optional<Options> options = parse_options(argc, argv);
        return options ? run(*options) : DONE;
    } catch (const std::exception &failure) {
        (void)std::fprintf(stderr, "lowtri-report: %s\n", printable(failure.what()).c_str());
        return BAD_INPUT;
    }
}
