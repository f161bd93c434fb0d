#include "bench/report/options.h"

#include "measure/command/flags.h"

namespace {

/* Flags that do not land in Options as they are. */
struct Flags {
    bool quick = false;
    ShapeFlags shape{8, 2};
    std::vector<std::string> masks;
    int64_t window = 256, block = 64, top_k = 64, sequences = 8;
    double prefix = 0.25, padding = 0.5, density = 0.25, shared = 0.875;
};

void add_length_flags(CLI::App &app, ShapeFlags &shape, Options &options) {
    const auto count = from<int64_t>(1, LOWTRI_MAX_TOKENS);
    app.add_option("--batch", shape.batch, "Sequences (1)")->transform(count)->excludes("--calls");
    app.add_option("--lengths", options.lengths, "Prefill lengths, such as 512,2048")
        ->delimiter(',')
        ->transform(count);
    app.add_option("--contexts", options.contexts, "Cache lengths to decode against")
        ->delimiter(',')
        ->transform(count);
    app.add_option("--queries", options.queries, "New tokens in a decoding step, up to 8 (1)")
        ->transform(from<int64_t>(1, MAX_STEP_QUERIES));
}

void add_mask_flags(CLI::App &app, Flags &flags) {
    app.option_defaults()->group("Masks");
    app.add_option("--masks", flags.masks, "Which to measure (all, or those of the model or calls)")
        ->delimiter(',')
        ->check(CLI::IsMember(
            {"causal", "window", "prefix", "padding", "block-sparse", "top-k", "shared-prefix"}));
    app.add_option("--window", flags.window, "Keys that a row sees (the model's, else 256)")
        ->transform(from<int64_t>(1, LOWTRI_MAX_TOKENS));
    app.add_option("--prefix", flags.prefix, "Share of the tokens in the prefix (0.25)")
        ->transform(from(0.0, 1.0));
    app.add_option("--padding", flags.padding, "Share of the keys that are padding (0.5)")
        ->transform(from(0.0, 1.0));
    app.add_option("--density", flags.density, "Share of the blocks that are visible (0.25)")
        ->transform(from(0.0, 1.0));
    app.add_option("--block", flags.block, "Tokens on the side of a block (64)")
        ->transform(from<int64_t>(16, LOWTRI_MAX_TOKENS));
    app.add_option("--top-k", flags.top_k, "Keys that a row picks (the model's, else 64)")
        ->transform(from<int64_t>(1, LOWTRI_MAX_TOKENS));
    app.add_option("--sequences", flags.sequences, "Sequences that share a prefix (8)")
        ->transform(from<int64_t>(2, 4096));
    app.add_option("--shared", flags.shared, "Share of their keys in that prefix (0.875)")
        ->transform(from(0.0, 1.0));
}

void add_run_flags(CLI::App &app, Flags &flags, Options &options) {
    app.option_defaults()->group("Run");
    app.add_option("--out", options.out, "Write report.json, report.csv and report.html here")
        ->type_name("DIR");
    app.add_flag("--tables", options.prints_tables,
                 "Print every table, as choosing sections, masks or lengths does");
    app.add_flag("--quick", flags.quick, "Fewer lengths, in under 20 seconds");
    app.add_option("--budget", options.budget_seconds, "Seconds to spend (115)")
        ->transform(from(0.1, 86400.0));
    app.add_option("--rounds", options.max_rounds, "The most rounds of one experiment, from 8")
        ->transform(from<int>(MIN_ROUNDS, MAX_ROUNDS));
    app.add_option("--sections", options.sections, "Which to run (all)")
        ->delimiter(',')
        ->check(CLI::IsMember({"calls", "model", "caches", "masks", "sharing", "decode", "isa",
                               "threads", "tuning"}));
    add_context_flags(app, options.threads, options.profile);
    app.add_option("--isa", options.isa, "Instruction set (the best)");
}

void add_other_jobs(CLI::App &app, Options &options) {
    app.option_defaults()->group("Instead of a report");
    const auto measuring_flags = app.get_options();
    auto *self_check = app.add_flag("--self-check", options.self_check,
                                    "Time one kernel against itself, ten times")
                           ->excludes("--out");
    auto *compare = app.add_option("--compare", options.compare, "Exit with 1 if NEW is slower")
                        ->expected(2)
                        ->option_text("OLD.json NEW.json")
                        ->excludes(self_check);
    app.add_option("--tolerance", options.tolerance_percent, "Change to ignore, in percent (5)")
        ->transform(from(0.0, 1000.0))
        ->needs(compare);
    app.callback([=] {
        for (const CLI::Option *flag : measuring_flags)
            if (*compare && *flag)
                throw std::runtime_error("--compare measures nothing, so takes no " +
                                         flag->get_name());
    });
}

/* A workload brings its own masks, and a mask's flag asks for that one too. */
void settle_masks(const CLI::App &app, const Flags &flags, Options &options) {
    const auto offer = [&](Mask mask, bool has_flag) {
        const std::optional<Mask> own = own_mask(options.subject, mask.kind);
        if (own && own->span && !has_flag) mask.span = own->span;
        const bool is_usual = !options.subject.is_workload() && mask.kind != MaskKind::Chunked &&
                              (mask.kind != MaskKind::SharedPrefix || options.sections.empty());
        const bool is_named = std::count(flags.masks.begin(), flags.masks.end(), mask.name());
        if (!(flags.masks.empty() ? own || has_flag || is_usual : is_named)) return;
        if (mask.kind == MaskKind::SharedPrefix)
            options.shared_prefix = mask;
        else
            options.masks.push_back(mask);
    };
    offer({MaskKind::Causal}, false);
    offer({MaskKind::Window, flags.window}, app.count("--window"));
    offer({MaskKind::Prefix, 0, flags.prefix}, app.count("--prefix"));
    offer({MaskKind::Padding, 0, flags.padding}, app.count("--padding"));
    offer({MaskKind::BlockSparse, flags.block, flags.density},
          app.count("--block") || app.count("--density"));
    offer({MaskKind::Chunked}, false);
    offer({MaskKind::TopK, flags.top_k}, app.count("--top-k"));
    offer({MaskKind::SharedPrefix, flags.sequences, flags.shared},
          app.count("--sequences") || app.count("--shared") ||
              std::count(options.sections.begin(), options.sections.end(), "sharing"));
}

/* The usual lengths stop at the model's limit; the user's own are kept. */
void settle_lengths(std::vector<int64_t> &lengths, const std::vector<int64_t> &usual,
                    const Options &options) {
    if (lengths.empty())
        for (const int64_t length : usual) lengths.push_back(options.subject.clipped(length));
    std::sort(lengths.begin(), lengths.end());
    lengths.erase(std::unique(lengths.begin(), lengths.end()), lengths.end());
}

void settle(const CLI::App &app, const Flags &flags, Options &options) {
    options.subject = Subject(flags.shape);
    options.shape = options.subject.bare_shape();
    options.threads = options.subject.threads(options.threads);
    settle_masks(app, flags, options);
    const bool has_own_lengths = !options.lengths.empty() || !options.contexts.empty();
    options.prints_tables |= has_own_lengths || !options.sections.empty() || !flags.masks.empty();
    options.may_leave_out =
        options.budget_seconds || (!options.self_check && (flags.quick || !has_own_lengths));
    if (!options.budget_seconds)
        options.budget_seconds = flags.quick || options.self_check ? 15 : 115;
    if (flags.quick) {
        settle_lengths(options.lengths, {128, 512, 1024, 2048}, options);
        settle_lengths(options.contexts, {1024, 8192}, options);
    } else {
        settle_lengths(options.lengths, {128, 256, 512, 1024, 2048, 4096}, options);
        settle_lengths(options.contexts, {512, 2048, 8192, 32768}, options);
    }
}

} // namespace

std::optional<Options> parse_options(int argc, char **argv) {
    Options options;
    Flags flags;
    CLI::App app(
        "Measures attention on this machine: what masking buys, and which cache to choose.",
        "lowtri-report");
    app.set_version_flag("--version", LOWTRI_VERSION);
    add_run_flags(app, flags, options);
    add_shape_flags(app, flags.shape);
    add_length_flags(app, flags.shape, options);
    add_mask_flags(app, flags);
    add_other_jobs(app, options);
    if (!parse(app, argc, argv)) return {};
    settle(app, flags, options);
    options.command = "lowtri-report";
    for (int i = 1; i < argc; i++) options.command += " " + shell_word(argv[i]);
    return options;
}
