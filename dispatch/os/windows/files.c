#include "dispatch/os/files.h"

#include "dispatch/os/windows/wide.h"

enum file_kind lowtri_file_kind(const char *path) {
    wchar_t wide[MAX_WIDE_PATH];
    if (!widen(path, wide)) return FILE_UNREACHABLE;
    HANDLE file = CreateFileW(wide, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE) {
        errno = last_cause();
        return errno == ENOENT ? FILE_MISSING : FILE_UNREACHABLE;
    }
    BY_HANDLE_FILE_INFORMATION facts;
    const bool is_regular = GetFileType(file) == FILE_TYPE_DISK &&
                            GetFileInformationByHandle(file, &facts) &&
                            !(facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
    CloseHandle(file);
    return is_regular ? FILE_REGULAR : FILE_SPECIAL;
}

FILE *lowtri_open_to_read(const char *path) {
    wchar_t wide[MAX_WIDE_PATH];
    return widen(path, wide) ? _wfopen(wide, L"rbN") : NULL;
}
