#include "bench/report/text.h"

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <new>

#include "bench/report/json.h"

std::string format(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    char *made = nullptr;
    const int length = vasprintf(&made, pattern, arguments);
    va_end(arguments);
    if (length < 0) throw std::bad_alloc();
    return std::unique_ptr<char, decltype(&free)>(made, free).get();
}

std::string figure(double value) {
    const int decimals = value > 0 ? 2 - static_cast<int>(std::floor(std::log10(value))) : 0;
    return format("%.*f", std::max(decimals, 0), value);
}

std::string plural(int64_t count, const std::string &noun) {
    return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

static bool is_utf8(const std::string &text) {
    const std::string json = to_text(object({{"text", text}}));
    json_object *parsed = nullptr;
    lowtri_json_parse(json.data(), json.size(), json.size(), &parsed, nullptr);
    return Json(parsed).get();
}

std::string printable(const std::string &text) {
    const bool keeps_high_bytes = is_utf8(text);
    std::string shown;
    for (const unsigned char byte : text) {
        const bool is_plain = byte >= 0x80 ? keeps_high_bytes : byte >= ' ' && byte != 0x7f;
        shown += is_plain ? std::string(1, static_cast<char>(byte)) : format("\\x%02x", byte);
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
