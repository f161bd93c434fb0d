#include "dispatch/os/environment.h"

#include <stdlib.h>

const char *lowtri_environment(const char *variable) {
    const char *value = secure_getenv(variable);
    return value && *value ? value : NULL;
}

/* The XDG specification says to ignore a relative path. */
bool lowtri_user_cache_folder(char folder[MAX_PATH_BYTES]) {
    const char *cache = lowtri_environment("XDG_CACHE_HOME"), *home = lowtri_environment("HOME");
    if (cache && *cache == '/')
        return snprintf(folder, MAX_PATH_BYTES, "%s/lowtri", cache) < MAX_PATH_BYTES;
    return home && snprintf(folder, MAX_PATH_BYTES, "%s/.cache/lowtri", home) < MAX_PATH_BYTES;
}

void lowtri_system_folder(char folder[MAX_PATH_BYTES]) {
    (void)snprintf(folder, MAX_PATH_BYTES, "/etc/lowtri");
}
