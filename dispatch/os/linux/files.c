#include "dispatch/os/files.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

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

enum file_kind lowtri_file_kind(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0) return errno == ENOENT ? FILE_MISSING : FILE_UNREACHABLE;
    return S_ISREG(file.st_mode) ? FILE_REGULAR : FILE_SPECIAL;
}

FILE *lowtri_open_to_read(const char *path) {
    return fopen(path, "rbe");
}
