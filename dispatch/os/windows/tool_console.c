#include "dispatch/os/tool_console.h"

#include <signal.h>
#include <stdlib.h>

#include "dispatch/error.h"
#include "dispatch/os/windows/wide.h"

static UINT users_code_page;

static void restore_code_page(void) {
    SetConsoleOutputCP(users_code_page);
}

/* The arguments last as long as the program. */
lowtri_status lowtri_use_utf8(int *argc, char ***argv, lowtri_error *error) {
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), argc);
    char **arguments = wide ? calloc((size_t)*argc + 1, sizeof *arguments) : NULL;
    bool is_whole = arguments != NULL;
    for (int i = 0; is_whole && i < *argc; i++) {
        const int bytes = narrow(wide[i], NULL, 0);
        arguments[i] = malloc((size_t)bytes);
        is_whole = arguments[i] && narrow(wide[i], arguments[i], bytes);
    }
    LocalFree(wide);
    if (!is_whole) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for the arguments");
    *argv = arguments;
    users_code_page = GetConsoleOutputCP();
    if (users_code_page && SetConsoleOutputCP(CP_UTF8)) (void)atexit(restore_code_page);
    return LOWTRI_OK;
}

static volatile sig_atomic_t caught_signal;

static void note_signal(int number) {
    caught_signal = number;
}

/* The C library puts the default back before it calls a handler. */
void lowtri_catch_signal(int number) {
    (void)signal(number, note_signal);
}

int lowtri_caught_signal(void) {
    return caught_signal;
}

/* A console acts on escape sequences only once it is asked to. */
bool lowtri_status_is_live(void) {
    HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
    DWORD mode = 0;
    return GetConsoleMode(console, &mode) &&
           SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}
