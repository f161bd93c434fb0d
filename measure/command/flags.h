/* The flags that lowtri-tune and lowtri-report share. All is inline, since a file that includes
 * CLI11 is slow to compile. */
#pragma once

#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "measure/command/subject.h"
#include "measure/command/text.h"

/* CLI11's range, but for two traps: it reads 0128 as octal, and finds NaN within any range, even
 * one that runs backwards. */
template <class Number>
CLI::Validator from(Number least, Number most) {
    constexpr bool is_whole = std::is_integral_v<Number>;
    const auto check = [=](std::string &text) -> std::string {
        if (is_whole) text.erase(0, std::min(text.find_first_not_of(" +0"), text.size() - 1));
        if (CLI::Range(least, most)(text).empty() && !CLI::Range(most, least)(text).empty())
            return {};
        return format("\"%s\" is not a %snumber from %.10g to %.10g", text.c_str(),
                      is_whole ? "whole " : "", double(least), double(most));
    };
    return {check, ""};
}

/* The value is the index of one of `names`. Those that are NULL are left out. */
template <class Enum>
void add_choice(CLI::App &app, const char *flag, std::optional<Enum> &value, const char *help,
                const char *const *names, int count) {
    std::vector<std::pair<std::string, int>> choices;
    for (int i = 0; i < count; i++)
        if (names[i]) choices.emplace_back(names[i], i);
    app.add_option(flag, value, help + std::string(": ") + lowtri_list_names(names, count, "").text)
        ->option_text("NAME")
        ->transform(CLI::Transformer(choices))
        ->transform(CLI::IsMember(choices));
}

inline void add_context_flags(CLI::App &app, int &threads, std::string &profile) {
    app.add_option("--threads", threads, "Threads (as --calls had, else one for each usable core)")
        ->transform(from(1, LOWTRI_MAX_THREADS));
    app.add_option("--profile", profile, "The tuning profile (LOWTRI_PROFILE, else the user's)")
        ->option_text("PATH");
}

/* `flags` starts with the tool's usual heads. */
inline void add_shape_flags(CLI::App &app, ShapeFlags &flags) {
    app.option_defaults()->group("Shape");
    auto *calls = app.add_option("--calls", flags.calls,
                                 "The calls that a program made under LOWTRI_RECORD=PATH")
                      ->option_text("PATH");
    auto *model =
        app.add_option("--model", flags.model,
                       "A Hugging Face config.json or its folder, for the heads and widths")
            ->option_text("PATH")
            ->excludes(calls);
    /* CLI11 applies flags in the order of these lines, so the next may overrule `follower`. */
    const auto add_extent = [&](const char *flag, const std::string &help, int64_t most,
                                int64_t &extent, int64_t &follower) {
        const auto set = [&](int64_t count) {
            extent = follower = count, flags.has_extents = true;
        };
        app.add_option_function<int64_t>(flag, set, help)
            ->option_text("N")
            ->transform(from<int64_t>(1, most))
            ->excludes(calls)
            ->excludes(model);
    };
    add_extent("--heads", format("Query heads (%d)", int(flags.heads)), INT32_MAX, flags.heads,
               flags.kv_heads);
    add_extent("--kv-heads", format("KV heads (%d; with --heads, as many)", int(flags.kv_heads)),
               INT32_MAX, flags.kv_heads, flags.kv_heads);
    add_extent("--width", "Head width (128)", LOWTRI_MAX_WIDTH, flags.width, flags.value_width);
    add_extent("--value-width", "Width of V (--width)", LOWTRI_MAX_WIDTH, flags.value_width,
               flags.value_width);
    add_choice(app, "--type", flags.query_type, "Of the queries", names_of_types(FLOAT_TYPES).names,
               TYPE_COUNT);
    add_choice(app, "--kv-type", flags.key_type, "Of K and V (--type)",
               names_of_types(CACHE_TYPES).names, TYPE_COUNT);
    add_choice(app, "--precision", flags.precision, "Of the products", lowtri_precision_names,
               PRECISION_COUNT);
}

/* False once it has answered --help or --version. Throws on a bad command line. */
inline bool parse(CLI::App &app, int argc, char **argv) {
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success &answer) {
        app.exit(answer);
        return false;
    }
    for (const CLI::Option *flag : app.get_options())
        if (flag->count() && flag->results().front().empty())
            throw std::runtime_error(flag->get_name() + " is empty");
    return true;
}
