#include "measure/command/text.h"

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <locale>

#include "measure/command/library.h"

std::string format(const char *pattern, ...) {
    va_list arguments, again;
    va_start(arguments, pattern);
    va_copy(again, arguments);
    std::string text(std::vsnprintf(nullptr, 0, pattern, arguments), '\0');
    (void)std::vsnprintf(text.data(), text.size() + 1, pattern, again);
    va_end(again);
    va_end(arguments);
    return text;
}

std::string figure(double value) {
    const int decimals = value > 0 ? 2 - static_cast<int>(std::floor(std::log10(value))) : 0;
    return format("%.*f", std::max(decimals, 0), value);
}

std::string plural(int64_t count, const std::string &noun) {
    return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

void show_progress(size_t step, size_t steps, const std::string &subject, double seconds_left) {
    lowtri_show_status(format("[%zu/%zu] %s: about %.0f s left", step, steps, subject.c_str(),
                              std::ceil(seconds_left))
                           .c_str());
}

std::string printable(const std::string &text) {
    const auto &utf8 =
        std::use_facet<std::codecvt<char32_t, char, std::mbstate_t>>(std::locale::classic());
    std::string shown;
    for (const char *next = text.data(), *end = next + text.size(); next < end;) {
        std::mbstate_t state{};
        const auto byte = static_cast<unsigned char>(*next);
        const int size = std::iscntrl(byte) ? 0 : utf8.length(state, next, end, 1);
        shown += size ? std::string(next, size) : format("\\x%02x", byte);
        next += std::max(size, 1);
    }
    return shown;
}

std::string shell_word(const std::string &word) {
    const auto is_bare = [](unsigned char c) {
        return std::isalnum(c) || std::string("%+,-./:=@_").find(c) != std::string::npos;
    };
    if (!word.empty() && std::all_of(word.begin(), word.end(), is_bare)) return word;
    const bool needs_escapes = printable(word) != word;
    std::string quoted;
    for (const char c : word) {
        if (needs_escapes && (c == '\'' || c == '\\')) quoted += '\\';
        quoted += !needs_escapes && c == '\'' ? "'\\''" : std::string(1, c);
    }
    return (needs_escapes ? "$'" : "'") + printable(quoted) + "'";
}
