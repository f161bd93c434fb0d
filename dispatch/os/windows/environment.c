#include "dispatch/os/environment.h"

#include <stdlib.h>
#include <string.h>

#include "dispatch/os/windows/wide.h"

/* The process's own variables, since a host may have another C library with another copy. A value
 * that is too long for a path is cut to one that still is. */
const char *lowtri_environment(const char *variable) {
    enum { LONGEST_VALUE = 32767, MOST_BYTES_A_UNIT = 3 };
    static _Thread_local char value[MOST_BYTES_A_UNIT * MAX_PATH_BYTES + 1];
    wchar_t *wide = calloc(LONGEST_VALUE + 1, sizeof *wide);
    wchar_t name[64];
    *value = '\0';
    if (wide && MultiByteToWideChar(CP_UTF8, 0, variable, -1, name, ARRAYSIZE(name)) &&
        GetEnvironmentVariableW(name, wide, LONGEST_VALUE + 1)) {
        wide[MAX_PATH_BYTES] = L'\0';
        narrow(wide, value, sizeof value);
    }
    free(wide);
    return *value ? value : NULL;
}

static bool folder_in(const char *variable, char folder[MAX_PATH_BYTES]) {
    const char *parent = lowtri_environment(variable);
    return parent && snprintf(folder, MAX_PATH_BYTES, "%s\\lowtri", parent) < MAX_PATH_BYTES;
}

bool lowtri_user_cache_folder(char folder[MAX_PATH_BYTES]) {
    return folder_in("LOCALAPPDATA", folder);
}

void lowtri_system_folder(char folder[MAX_PATH_BYTES]) {
    if (!folder_in("ProgramData", folder))
        (void)snprintf(folder, MAX_PATH_BYTES, "C:\\ProgramData\\lowtri");
}
