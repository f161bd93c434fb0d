/* Writing files: whole, or not at all. */
#ifndef LOWTRI_DISPATCH_OS_WRITING_H
#define LOWTRI_DISPATCH_OS_WRITING_H

#include "dispatch/os/files.h"
#include "lowtri.h"

bool lowtri_is_folder(const char *path);

/* The file that `path` leads to through symbolic links, or `path` itself if there is none yet. */
void lowtri_follow_links(const char *path, char resolved[MAX_PATH_BYTES]);

/* `path` from the root, so that it outlasts a change of working folder. False if it is too long. */
bool lowtri_absolute_path(const char *path, char absolute[MAX_PATH_BYTES]);

/* Makes the folders that `path` lies in. A failure names the first that could not be made. */
lowtri_status lowtri_make_parents(const char *path, lowtri_error *error);

/* Waits until no other process holds the lock on `path`. The lock is on PATH.lock, because
 * publishing a draft changes which file `path` is. */
lowtri_status lowtri_lock(const char *path, int *lock, lowtri_error *error);
void lowtri_unlock(int lock);

/* New contents, on the disk beside their target. */
struct draft {
    const char *target;
    char path[MAX_PATH_BYTES + sizeof ".4294967295"];
};

enum draft_name {
    DRAFT_UNDER_LOCK, /* TARGET.new, so that killed writers leave at most one behind */
    DRAFT_OF_PROCESS, /* TARGET.PID, for a writer without the lock */
};

/* `target` must outlive the draft, which takes its permissions. A failure leaves no draft. */
lowtri_status lowtri_write_draft(const char *target, const char *text, enum draft_name name,
                                 struct draft *draft, lowtri_error *error);
/* Replaces the target in one step. The draft is gone either way. */
lowtri_status lowtri_publish_draft(const struct draft *draft, lowtri_error *error);
void lowtri_discard_draft(const struct draft *draft);

/* Finds out before any long work whether `target` could be replaced, and leaves it as it is. */
lowtri_status lowtri_check_writable(const char *target, enum draft_name name, lowtri_error *error);

/* For each system's own writing.c. `cause` is an errno. */
lowtri_status lowtri_cannot(const char *verb, const char *path, int cause, lowtri_error *error);
void lowtri_name_draft(struct draft *draft, const char *target, enum draft_name name);

#endif
