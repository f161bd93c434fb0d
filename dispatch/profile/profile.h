/* A context's tuning profile: where it is, and whether it could be used. */
#ifndef LOWTRI_DISPATCH_PROFILE_PROFILE_H
#define LOWTRI_DISPATCH_PROFILE_PROFILE_H

#include <limits.h>

#include "dispatch/profile/format.h"

#define SYSTEM_PROFILE_FOLDER "/etc/lowtri"

enum profile_status { PROFILE_MISSING, PROFILE_LOADED, PROFILE_REJECTED };

struct profile {
    char path[PATH_MAX];
    enum profile_status status;
    lowtri_error reason;
    struct profile_entries entries; /* empty unless loaded */
};

/* This machine's file in `folder`. False when the path is too long. */
bool lowtri_profile_path_in(const char *folder, const struct identity *identity,
                            char path[PATH_MAX]);

/* This machine's file in the user's cache folder. False when there is no such folder. */
bool lowtri_user_profile_path(const struct identity *identity, char path[PATH_MAX]);

/* The user's file, unless only the one in `system_folder` exists. */
void lowtri_locate_profile(const struct identity *identity, const char *system_folder,
                           char path[PATH_MAX]);

/* Reads profile->path. A missing or rejected file is no failure: only a lack of memory is. If it is
 * loaded and `document` is not NULL, that gets its JSON, for the caller to release. */
lowtri_status lowtri_load_profile(struct profile *profile, const struct identity *identity,
                                  json_object **document, lowtri_error *error);

#endif
