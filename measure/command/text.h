/* Numbers and users' text, as the tools print them. */
#pragma once

#include <cstdint>
#include <string>

#ifdef __MINGW32__ /* whose plain printf is Microsoft's */
__attribute__((format(gnu_printf, 1, 2)))
#else
__attribute__((format(printf, 1, 2)))
#endif
std::string
format(const char *pattern, ...);

/* Three significant digits or more, and never an exponent. */
std::string figure(double value);

std::string plural(int64_t count, const std::string &noun);

/* The status line of a run, such as "[2/9] causal: about 12 s left". */
void show_progress(size_t step, size_t steps, const std::string &subject, double seconds_left);

/* With control characters and bytes that are not UTF-8 spelled as \xNN. */
std::string printable(const std::string &text);

/* As it would be typed into bash. */
std::string shell_word(const std::string &word);
