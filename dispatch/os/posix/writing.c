#include "dispatch/os/writing.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dispatch/error.h"

bool lowtri_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

void lowtri_follow_links(const char *path, char resolved[MAX_PATH_BYTES]) {
    _Static_assert(MAX_PATH_BYTES >= PATH_MAX, "realpath may fill PATH_MAX bytes");
    if (realpath(path, resolved)) return;
    /* A link may name a file that is yet to be made. */
    char named[MAX_PATH_BYTES] = "";
    const char *slash = strrchr(path, '/');
    const bool is_link = readlink(path, named, sizeof named - 1) > 0;
    const int folder_bytes = slash && *named != '/' ? (int)(slash + 1 - path) : 0;
    if (!is_link ||
        snprintf(resolved, MAX_PATH_BYTES, "%.*s%s", folder_bytes, path, named) >= MAX_PATH_BYTES)
        (void)snprintf(resolved, MAX_PATH_BYTES, "%s", path);
}

bool lowtri_absolute_path(const char *path, char absolute[MAX_PATH_BYTES]) {
    char folder[MAX_PATH_BYTES] = "";
    if (*path != '/' && !getcwd(folder, sizeof folder)) return false;
    return snprintf(absolute, MAX_PATH_BYTES, "%s%s%s", folder, *folder ? "/" : "", path) <
           MAX_PATH_BYTES;
}

lowtri_status lowtri_make_parents(const char *path, lowtri_error *error) {
    char folder[MAX_PATH_BYTES];
    if (strlen(path) >= sizeof folder) return lowtri_cannot("write", path, ENAMETOOLONG, error);
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (mkdir(folder, 0777) == 0) continue;
        const int cause = errno == EEXIST ? ENOTDIR : errno;
        if (!lowtri_is_folder(folder))
            return REFUSE(error, "cannot write %.100s: cannot make the folder %.80s: %s", path,
                          folder, strerror(cause));
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_lock(const char *path, int *lock, lowtri_error *error) {
    char lock_path[MAX_PATH_BYTES + sizeof ".lock"];
    (void)snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    *lock = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (*lock < 0) return lowtri_cannot("write", lock_path, errno, error);
    if (flock(*lock, LOCK_EX) == 0) return LOWTRI_OK;
    const int cause = errno;
    close(*lock);
    return lowtri_cannot("lock", lock_path, cause, error);
}

void lowtri_unlock(int lock) {
    flock(lock, LOCK_UN); /* closing would not do, if a fork has copied the descriptor */
    close(lock);
}

lowtri_status lowtri_write_draft(const char *target, const char *text, enum draft_name name,
                                 struct draft *draft, lowtri_error *error) {
    struct rlimit limit; /* to write past it would end the process with a signal */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && strlen(text) > limit.rlim_cur)
        return lowtri_cannot("write", target, EFBIG, error);
    if (lowtri_is_folder(target)) return lowtri_cannot("write", target, EISDIR, error);
    lowtri_name_draft(draft, target, name);
    lowtri_discard_draft(draft);
    FILE *file = fopen(draft->path, "wxe");
    if (!file) return lowtri_cannot("write", target, errno, error);
    struct stat old;
    if (stat(target, &old) == 0) fchmod(fileno(file), old.st_mode & 0777);

    int cause = fputs(text, file) < 0 || fflush(file) != 0 || fsync(fileno(file)) != 0 ? errno : 0;
    if (fclose(file) != 0 && !cause) cause = errno;
    if (!cause) return LOWTRI_OK;
    lowtri_discard_draft(draft);
    return lowtri_cannot("write", target, cause, error);
}

lowtri_status lowtri_publish_draft(const struct draft *draft, lowtri_error *error) {
    if (rename(draft->path, draft->target) == 0) return LOWTRI_OK;
    const int cause = errno;
    lowtri_discard_draft(draft);
    return lowtri_cannot("replace", draft->target, cause, error);
}

void lowtri_discard_draft(const struct draft *draft) {
    unlink(draft->path);
}
