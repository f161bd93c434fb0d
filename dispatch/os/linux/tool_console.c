#include "dispatch/os/tool_console.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t caught_signal;

static void note_signal(int number) {
    caught_signal = number;
}

void lowtri_catch_signal(int number) {
    const struct sigaction action = {.sa_handler = note_signal,
                                     .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(number, &action, NULL);
}

int lowtri_caught_signal(void) {
    return caught_signal;
}

int lowtri_exit_status(int otherwise) {
    return caught_signal ? 128 + caught_signal : otherwise;
}

bool lowtri_status_is_live(void) {
    return isatty(STDERR_FILENO);
}

void lowtri_show_status(const char *text) {
    lowtri_clear_status();
    (void)fprintf(stderr, "%s%s", text, lowtri_status_is_live() ? "" : "\n");
}

void lowtri_clear_status(void) {
    if (lowtri_status_is_live()) (void)fputs("\r\033[K", stderr);
}
