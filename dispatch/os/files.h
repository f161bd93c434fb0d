/* Finding and reading files. Paths are UTF-8 where the system has an opinion. */
#ifndef LOWTRI_DISPATCH_OS_FILES_H
#define LOWTRI_DISPATCH_OS_FILES_H

#include <stdbool.h>
#include <stdio.h>

enum { MAX_PATH_BYTES = 4096 };

#ifdef _WIN32
#define FOLDER_SEPARATOR "\\"
#else
#define FOLDER_SEPARATOR "/"
#endif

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
