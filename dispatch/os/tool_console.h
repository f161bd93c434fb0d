/* The user at a tool's console: their arguments, their Ctrl-C, and the status line on stderr. */
#ifndef LOWTRI_DISPATCH_OS_TOOL_CONSOLE_H
#define LOWTRI_DISPATCH_OS_TOOL_CONSOLE_H

#include <stdbool.h>

#include "lowtri.h"

/* Makes the arguments UTF-8, and has the console show it, where the system does neither. */
lowtri_status lowtri_use_utf8(int *argc, char ***argv, lowtri_error *error);

/* From here on the first such signal is only noted, and a second ends the program. */
void lowtri_catch_signal(int number);
int lowtri_caught_signal(void); /* or zero */

/* The exit status by which shells report that signal, or `otherwise` if none was caught. */
int lowtri_exit_status(int otherwise);

/* On a terminal each status replaces the last. Elsewhere each is a line of its own. */
bool lowtri_status_is_live(void);
void lowtri_show_status(const char *text);
void lowtri_clear_status(void);

#endif
