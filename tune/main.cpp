/* lowtri-tune. */
#include "measure/command/flags.h"
#include "tune/show.h"
#include "tune/tuning.h"

extern "C" {
#include "dispatch/os/environment.h"
}

namespace {

enum { EXIT_USAGE = 2 };

struct Options {
    ShapeFlags shape{32, 8};
    Lengths lengths;
    double budget_seconds = 60;
    int threads = 0;
    std::string profile;
    bool shows = false;
};

bool parse_options(int argc, char **argv, Options &options) {
    CLI::App app("Finds this machine's fastest kernels, tiles and threads, and records them in a "
                 "profile that\nlowtri loads. With no calls, model or shape, it tunes for a range "
                 "of common ones.\nDefaults are in brackets.",
                 "lowtri-tune");
    app.set_version_flag("--version", "lowtri-tune " LOWTRI_VERSION);
    app.allow_windows_style_options(false);
    app.option_defaults()->take_last();
    app.add_option("--budget", options.budget_seconds, "Take no longer than this (60)")
        ->option_text("SECONDS")
        ->transform(from(0.001, 86400.0));
    add_context_flags(app, options.threads, options.profile);
    app.add_flag("--show", options.shows,
                 "Tune nothing: explain the machine, the profile and any shape");
    add_shape_flags(app, options.shape);
    for (CLI::Option *length :
         {app.add_option("--queries", options.lengths.queries,
                         "Tune for one length (--keys; with neither, several lengths)"),
          app.add_option("--keys", options.lengths.keys, "Its keys (--queries)")})
        length->option_text("N")
            ->transform(from<int64_t>(1, LOWTRI_MAX_TOKENS))
            ->excludes("--calls");
    return parse(app, argc, argv);
}

/* The system's profile is a fallback for reading: unless told otherwise, we write the user's. */
std::string destination(const lowtri_context *context, const Options &options) {
    const identity machine = lowtri_identify(lowtri_context_topology(context));
    const profile &loaded = *lowtri_context_profile(context);
    char users[MAX_PATH_BYTES];
    const bool is_named = !options.profile.empty() || lowtri_environment("LOWTRI_PROFILE");
    std::string path = is_named || !lowtri_user_profile_path(&machine, users) ? loaded.path : users;
    if (loaded.status == PROFILE_REJECTED && path == loaded.path)
        throw std::runtime_error(
            path + " is rejected: " + loaded.reason.message +
            ". It is left as it is. Mend or move it, or name another file with --profile");
    return path;
}

} // namespace

int main(int argc, char **argv) {
    const double start = lowtri_now();
    int on_failure = EXIT_USAGE;
    try {
        must(lowtri_use_utf8, &argc, &argv);
        Options options;
        if (!parse_options(argc, argv, options)) return EXIT_SUCCESS;
        const Subject subject(options.shape);
        const std::vector<shape> wanted = shapes_of(subject, options.lengths);

        on_failure = EXIT_FAILURE;
        const Context context = make_context("", options.profile, subject.threads(options.threads));
        const std::vector<shape> targets = one_of_each_class(context.get(), wanted);
        for (int i = 0; i < subject.stack().assumptions.count; i++)
            std::puts(subject.stack().assumptions.lines[i]);
        if (options.shows) {
            show(context.get(), subject,
                 is_suite(subject, options.lengths) ? std::vector<shape>{} : targets);
            return EXIT_SUCCESS;
        }
        /* A call under way cannot be stopped, so the deadline comes a little early. */
        tune(context.get(), targets, subject.calls(), destination(context.get(), options),
             start + 0.95 * options.budget_seconds);
        return lowtri_exit_status(EXIT_SUCCESS);
    } catch (const std::exception &failure) {
        (void)std::fflush(stdout);
        (void)std::fprintf(stderr, "lowtri-tune: %s\n", printable(failure.what()).c_str());
        return lowtri_exit_status(on_failure);
    }
}
