/* The environment, and where files are. */
#ifndef LOWTRI_DISPATCH_OS_FILES_H
#define LOWTRI_DISPATCH_OS_FILES_H

#include <stdbool.h>
#include <stdio.h>

enum { MAX_PATH_BYTES = 4096 };

#define SYSTEM_PROFILE_FOLDER "/etc/lowtri"

/* NULL if it is unset or empty, or if the process has privileges that its user lacks. */
const char *lowtri_environment(const char *variable);

/* lowtri's folder in the user's cache. False when the user has none. */
bool lowtri_user_cache_folder(char folder[MAX_PATH_BYTES]);

enum file_kind {
    FILE_MISSING,
    FILE_UNREACHABLE, /* errno says why */
    FILE_REGULAR,
    FILE_SPECIAL, /* a folder, a pipe or a device */
};

enum file_kind lowtri_file_kind(const char *path);

/* As bytes, and not inherited by child programs. NULL with errno set on failure. */
FILE *lowtri_open_to_read(const char *path);

#endif
