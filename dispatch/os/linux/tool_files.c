#include "dispatch/os/tool_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dispatch/error.h"

/* A long path is cut, so that the cause always fits the message. */
static lowtri_status cannot(const char *verb, const char *path, int cause, lowtri_error *error) {
    return REFUSE(error, "cannot %s %.160s: %s", verb, path, strerror(cause));
}

bool lowtri_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

void lowtri_follow_links(const char *path, char resolved[MAX_PATH_BYTES]) {
    _Static_assert(MAX_PATH_BYTES >= PATH_MAX, "realpath may fill PATH_MAX bytes");
    if (!realpath(path, resolved)) (void)snprintf(resolved, MAX_PATH_BYTES, "%s", path);
}

lowtri_status lowtri_make_parents(const char *path, lowtri_error *error) {
    char folder[MAX_PATH_BYTES];
    if (strlen(path) >= sizeof folder) return cannot("write", path, ENAMETOOLONG, error);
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
    if (*lock < 0) return cannot("write", lock_path, errno, error);
    if (flock(*lock, LOCK_EX) == 0) return LOWTRI_OK;
    const int cause = errno;
    close(*lock);
    return cannot("lock", lock_path, cause, error);
}

void lowtri_unlock(int lock) {
    close(lock);
}

lowtri_status lowtri_write_draft(const char *target, const char *text, enum draft_name name,
                                 struct draft *draft, lowtri_error *error) {
    (void)signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size is an error, like a full disk */
    if (lowtri_is_folder(target)) return cannot("write", target, EISDIR, error);
    draft->target = target;
    if (name == DRAFT_UNDER_LOCK)
        (void)snprintf(draft->path, sizeof draft->path, "%s.new", target);
    else
        (void)snprintf(draft->path, sizeof draft->path, "%s.%d", target, (int)getpid());
    lowtri_discard_draft(draft);
    FILE *file = fopen(draft->path, "wxe");
    if (!file) return cannot("write", target, errno, error);
    struct stat old;
    if (stat(target, &old) == 0) fchmod(fileno(file), old.st_mode & 0777);

    int cause = fputs(text, file) < 0 || fflush(file) != 0 || fsync(fileno(file)) != 0 ? errno : 0;
    if (fclose(file) != 0 && !cause) cause = errno;
    if (!cause) return LOWTRI_OK;
    lowtri_discard_draft(draft);
    return cannot("write", target, cause, error);
}

lowtri_status lowtri_publish_draft(const struct draft *draft, lowtri_error *error) {
    if (rename(draft->path, draft->target) == 0) return LOWTRI_OK;
    const int cause = errno;
    lowtri_discard_draft(draft);
    return cannot("replace", draft->target, cause, error);
}

void lowtri_discard_draft(const struct draft *draft) {
    unlink(draft->path);
}

lowtri_status lowtri_check_writable(const char *target, enum draft_name name, lowtri_error *error) {
    struct draft draft;
    TRY(lowtri_write_draft(target, "\n", name, &draft, error));
    lowtri_discard_draft(&draft);
    return LOWTRI_OK;
}
