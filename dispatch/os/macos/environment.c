#include "dispatch/os/environment.h"

#include <stdlib.h>
#include <unistd.h>

const char *lowtri_environment(const char *variable) {
    const char *value = issetugid() ? NULL : getenv(variable);
    return value && *value ? value : NULL;
}

bool lowtri_user_cache_folder(char folder[MAX_PATH_BYTES]) {
    const char *home = lowtri_environment("HOME");
    return home &&
           snprintf(folder, MAX_PATH_BYTES, "%s/Library/Caches/lowtri", home) < MAX_PATH_BYTES;
}

void lowtri_system_folder(char folder[MAX_PATH_BYTES]) {
    (void)snprintf(folder, MAX_PATH_BYTES, "/Library/Application Support/lowtri");
}
