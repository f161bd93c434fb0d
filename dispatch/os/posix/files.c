#include "dispatch/os/files.h"

#include <errno.h>
#include <sys/stat.h>

enum file_kind lowtri_file_kind(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0) return errno == ENOENT ? FILE_MISSING : FILE_UNREACHABLE;
    return S_ISREG(file.st_mode) ? FILE_REGULAR : FILE_SPECIAL;
}

FILE *lowtri_open_to_read(const char *path) {
    return fopen(path, "rbe");
}
