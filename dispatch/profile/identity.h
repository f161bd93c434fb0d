/* Which machines may share a profile, and what its file is called. */
#ifndef LOWTRI_DISPATCH_PROFILE_IDENTITY_H
#define LOWTRI_DISPATCH_PROFILE_IDENTITY_H

#include "dispatch/machine/topology.h"
#include "dispatch/os/files.h"

enum { IDENTITY_FACTS = 4 };

/* Hardware alone. A host name, a count of cores or the library's tiers are no part of it. */
struct identity {
    struct {
        const char *name;
        char value[128];
    } facts[IDENTITY_FACTS];
};

struct identity lowtri_identify(const struct topology *topology);

/* This machine's file in `folder`: the one that is there, else the one to make. False when the path
 * is too long. */
bool lowtri_profile_path_in(const char *folder, const struct identity *identity,
                            char path[MAX_PATH_BYTES]);

/* The same in the user's cache folder. False when there is no such folder. */
bool lowtri_user_profile_path(const struct identity *identity, char path[MAX_PATH_BYTES]);

/* The user's file, unless only the one in `system_folder` exists. */
void lowtri_locate_profile(const struct identity *identity, const char *system_folder,
                           char path[MAX_PATH_BYTES]);

#endif
