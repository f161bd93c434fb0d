/* lowtri-tuning-bench [ROW...]: measures the tuner and the pool. */
#include "bench/tuning/rows.h"
#include "measure/command/flags.h"

interval cost(trial subject, trial reference, double seconds) {
    trial trials[2] = {subject, reference};
    series times[2];
    for (const trial &each : trials) must(lowtri_check_trial, &each);
    const int rounds = lowtri_time_trials(trials, times, 2, {seconds, 0, 0, 0}, nullptr);
    return lowtri_speedup(times[0].seconds, times[1].seconds, rounds);
}

void print_ratio(const std::string &label, interval ratio) {
    std::printf("  %-46s %.3f (%.3f to %.3f)\n", label.c_str(), ratio.median, ratio.low,
                ratio.high);
}

static const struct {
    const char *name, *title;
    void (*run)(lowtri_context *context);
} ROWS[] = {
    {"search", "time after tuning from a bad start, over an exhaustive search's", bench_search},
    {"suite", "time with the profile, over the default's", bench_suite},
    {"scaling", "gain from a second thread, over the FMA probe's", bench_scaling},
    {"scaling-model", "the bound on the speedup with many ideal cores", bench_scaling_model},
    {"crowding", "time with four threads a core, over one a core", bench_crowding},
    {"overhead", "the fixed costs of a call, and of an idle pool", bench_overhead},
};

int main(int argc, char **argv) try {
    CLI::App app("Measures the tuner and the pool: the rows that are named, or all.");
    for (const auto &row : ROWS) app.add_subcommand(row.name, row.title)->group("Rows");
    if (!parse(app, argc, argv)) return 0;
    const Context context = make_context("", "", 0);
    (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::printf("%s. Ratios are medians, with 99%% intervals.\n",
                context_text(context.get()).c_str());
    for (const auto &row : ROWS) {
        if (argc > 1 && !app.got_subcommand(row.name)) continue;
        std::printf("\n%s: %s\n", row.name, row.title);
        row.run(context.get());
    }
    return 0;
} catch (const std::exception &failure) {
    (void)std::fprintf(stderr, "lowtri-tuning-bench: %s\n", failure.what());
    return 2;
}
