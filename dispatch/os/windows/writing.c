#include "dispatch/os/writing.h"

#include <direct.h>
#include <fcntl.h>
#include <io.h>
#include <string.h>
#include <sys/stat.h>

#include "dispatch/error.h"
#include "dispatch/os/windows/wide.h"

bool lowtri_is_folder(const char *path) {
    wchar_t wide[MAX_WIDE_PATH];
    const DWORD attributes = widen(path, wide) ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

static bool follow_link(const char *path, char resolved[MAX_PATH_BYTES]) {
    wchar_t wide[MAX_WIDE_PATH];
    const DWORD attributes = widen(path, wide) ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
    if (attributes == INVALID_FILE_ATTRIBUTES || !(attributes & FILE_ATTRIBUTE_REPARSE_POINT))
        return false;
    HANDLE file = CreateFileW(wide, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return false;
    const DWORD length = GetFinalPathNameByHandleW(file, wide, MAX_WIDE_PATH, 0);
    CloseHandle(file);
    return length > 0 && length < MAX_WIDE_PATH && narrow(wide, resolved, MAX_PATH_BYTES);
}

void lowtri_follow_links(const char *path, char resolved[MAX_PATH_BYTES]) {
    if (!follow_link(path, resolved)) (void)snprintf(resolved, MAX_PATH_BYTES, "%s", path);
}

bool lowtri_absolute_path(const char *path, char absolute[MAX_PATH_BYTES]) {
    wchar_t wide[MAX_WIDE_PATH];
    wchar_t *whole = widen(path, wide) ? _wfullpath(NULL, wide, 0) : NULL;
    const bool fits = whole && narrow(whole, absolute, MAX_PATH_BYTES);
    free(whole);
    return fits;
}

/* A drive or a server cannot be made, so this starts from the deepest folder that exists. */
lowtri_status lowtri_make_parents(const char *path, lowtri_error *error) {
    char folder[MAX_PATH_BYTES];
    wchar_t wide[MAX_WIDE_PATH];
    if (strlen(path) >= sizeof folder) return lowtri_cannot("write", path, ENAMETOOLONG, error);
    const char *made = path;
    for (const char *slash = path; *slash && (slash = strpbrk(slash + 1, "/\\"));) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash + 1 - path), path);
        if (lowtri_is_folder(folder)) made = slash;
    }
    for (const char *slash = made; *slash && (slash = strpbrk(slash + 1, "/\\"));) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (widen(folder, wide) && _wmkdir(wide) == 0) continue;
        const int cause = errno == EEXIST ? ENOTDIR : errno;
        if (!lowtri_is_folder(folder))
            return REFUSE(error, "cannot write %.100s: cannot make the folder %.80s: %s", path,
                          folder, strerror(cause));
    }
    return LOWTRI_OK;
}

/* -1, with errno set, on failure. */
static int open_to_write(const char *path, int flags) {
    wchar_t wide[MAX_WIDE_PATH];
    if (!widen(path, wide)) return -1;
    return _wopen(wide, flags | _O_CREAT | _O_BINARY | _O_NOINHERIT, _S_IREAD | _S_IWRITE);
}

lowtri_status lowtri_lock(const char *path, int *lock, lowtri_error *error) {
    char lock_path[MAX_PATH_BYTES + sizeof ".lock"];
    (void)snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    *lock = open_to_write(lock_path, _O_RDWR);
    if (*lock < 0) return lowtri_cannot("write", lock_path, errno, error);
    if (LockFileEx((HANDLE)_get_osfhandle(*lock), LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0,
                   &(OVERLAPPED){0}))
        return LOWTRI_OK;
    const int cause = last_cause();
    _close(*lock);
    return lowtri_cannot("lock", lock_path, cause, error);
}

void lowtri_unlock(int lock) {
    UnlockFileEx((HANDLE)_get_osfhandle(lock), 0, 1, 0, &(OVERLAPPED){0});
    _close(lock);
}

/* The draft takes the permissions of its folder. */
lowtri_status lowtri_write_draft(const char *target, const char *text, enum draft_name name,
                                 struct draft *draft, lowtri_error *error) {
    if (lowtri_is_folder(target)) return lowtri_cannot("write", target, EISDIR, error);
    lowtri_name_draft(draft, target, name);
    lowtri_discard_draft(draft);
    const int file = open_to_write(draft->path, _O_WRONLY | _O_EXCL);
    if (file < 0) return lowtri_cannot("write", target, errno, error);

    const int length = (int)strlen(text);
    errno = ENOSPC; /* a short write sets none */
    int cause = _write(file, text, length) != length || _commit(file) != 0 ? errno : 0;
    if (_close(file) != 0 && !cause) cause = errno;
    if (!cause) return LOWTRI_OK;
    lowtri_discard_draft(draft);
    return lowtri_cannot("write", target, cause, error);
}

/* A file cannot be replaced while a reader or a virus scanner has it open, so this waits a while.
 */
static bool replace(const wchar_t *from, const wchar_t *to) {
    enum { TRIES = 100, PAUSE_MS = 10 };
    for (int tries = 1; !MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING); tries++) {
        errno = last_cause();
        if (errno != EACCES || tries == TRIES) return false;
        Sleep(PAUSE_MS);
    }
    return true;
}

lowtri_status lowtri_publish_draft(const struct draft *draft, lowtri_error *error) {
    wchar_t from[MAX_WIDE_PATH], to[MAX_WIDE_PATH];
    if (widen(draft->path, from) && widen(draft->target, to) && replace(from, to)) return LOWTRI_OK;
    const int cause = errno;
    lowtri_discard_draft(draft);
    return lowtri_cannot("replace", draft->target, cause, error);
}

void lowtri_discard_draft(const struct draft *draft) {
    wchar_t wide[MAX_WIDE_PATH];
    if (widen(draft->path, wide)) DeleteFileW(wide);
}
