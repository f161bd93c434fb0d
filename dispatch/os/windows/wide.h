/* Windows names things in UTF-16, and lowtri in UTF-8. */
#ifndef LOWTRI_DISPATCH_OS_WINDOWS_WIDE_H
#define LOWTRI_DISPATCH_OS_WINDOWS_WIDE_H

#include <errno.h>
#include <windows.h>

#include "dispatch/os/files.h"

enum { MAX_WIDE_PATH = MAX_PATH_BYTES + 16 }; /* with a draft's or a lock's ending */

/* False, with errno set, if `text` is too long or is not UTF-8. */
static inline bool widen(const char *text, wchar_t wide[MAX_WIDE_PATH]) {
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, MAX_WIDE_PATH))
        return true;
    errno = GetLastError() == ERROR_INSUFFICIENT_BUFFER ? ENAMETOOLONG : EILSEQ;
    return false;
}

/* Returns the bytes that it takes, with its terminator, or zero if `room` is not zero and less. */
static inline int narrow(const wchar_t *wide, char *text, int room) {
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, room, NULL, NULL);
}

/* GetLastError, as an errno. */
static inline int last_cause(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND: return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION: return EACCES;
    case ERROR_DISK_FULL: return ENOSPC;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_INVALID_NAME: return EINVAL;
    default: return EIO;
    }
}

#endif
