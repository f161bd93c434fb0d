#include "dispatch/os/tool_console.h"

#include <signal.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-non-const-parameter): Windows writes them */
lowtri_status lowtri_use_utf8(int *argc, char ***argv, lowtri_error *error) {
    (void)argc, (void)argv, (void)error;
    return LOWTRI_OK;
}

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

bool lowtri_status_is_live(void) {
    return isatty(STDERR_FILENO);
}
