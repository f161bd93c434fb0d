/* What every system's console does alike. */
#include <stdio.h>

#include "dispatch/os/tool_console.h"

int lowtri_exit_status(int otherwise) {
    return lowtri_caught_signal() ? 128 + lowtri_caught_signal() : otherwise;
}

void lowtri_show_status(const char *text) {
    lowtri_clear_status();
    (void)fprintf(stderr, "%s%s", text, lowtri_status_is_live() ? "" : "\n");
}

void lowtri_clear_status(void) {
    if (lowtri_status_is_live()) (void)fputs("\r\033[K", stderr);
}
