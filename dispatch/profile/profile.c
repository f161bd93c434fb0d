#include "dispatch/profile/profile.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dispatch/error.h"
#include "dispatch/profile/json_file.h"

/* The name is an FNV-1a hash of the facts. Changing it would orphan every stored profile. */
bool lowtri_profile_path_in(const char *folder, const struct identity *identity,
                            char path[PATH_MAX]) {
    uint64_t hash = 0xcbf29ce484222325;
    for (int i = 0; i < IDENTITY_FACTS; i++) {
        const char *value = identity->facts[i].value;
        do hash = (hash ^ (unsigned char)*value) * 0x100000001b3;
        while (*value++);
    }
    return snprintf(path, PATH_MAX, "%s/profile-%016" PRIx64 ".json", folder, hash) < PATH_MAX;
}

/* The XDG specification says to ignore a relative path. */
bool lowtri_user_profile_path(const struct identity *identity, char path[PATH_MAX]) {
    const char *cache = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    char folder[PATH_MAX];
    if (cache && *cache == '/')
        (void)snprintf(folder, sizeof folder, "%s/lowtri", cache);
    else if (home && *home)
        (void)snprintf(folder, sizeof folder, "%s/.cache/lowtri", home);
    else
        return false;
    return lowtri_profile_path_in(folder, identity, path);
}

void lowtri_locate_profile(const struct identity *identity, const char *system_folder,
                           char path[PATH_MAX]) {
    const bool has_home = lowtri_user_profile_path(identity, path);
    if (has_home && access(path, F_OK) == 0) return;
    char system_path[PATH_MAX];
    lowtri_profile_path_in(system_folder, identity, system_path);
    if (!has_home || access(system_path, F_OK) == 0) memcpy(path, system_path, sizeof system_path);
}

lowtri_status lowtri_load_profile(struct profile *profile, const struct identity *identity,
                                  json_object **document, lowtri_error *error) {
    profile->entries = (struct profile_entries){0};
    profile->reason.message[0] = '\0';
    struct stat file;
    if (stat(profile->path, &file) != 0) {
        profile->status = errno == ENOENT ? PROFILE_MISSING : PROFILE_REJECTED;
        lowtri_describe(&profile->reason, "%s",
                        errno == ENOENT ? "there is no such file; lowtri-tune makes one"
                                        : strerror(errno));
        return LOWTRI_OK;
    }

    /* Opening a pipe could block for ever. */
    json_object *json = NULL;
    lowtri_status status =
        S_ISREG(file.st_mode)
            ? lowtri_json_read(profile->path, MAX_PROFILE_BYTES, &json, &profile->reason)
            : REFUSE(&profile->reason, "it is not a regular file");
    if (status == LOWTRI_OK)
        status = lowtri_profile_decode(json, identity, &profile->entries, &profile->reason);
    if (status == LOWTRI_OK && document)
        *document = json;
    else
        json_object_put(json);

    profile->status = status == LOWTRI_OK ? PROFILE_LOADED : PROFILE_REJECTED;
    if (status != LOWTRI_OUT_OF_MEMORY) return LOWTRI_OK;
    return lowtri_fail(error, status, "no memory to read the profile");
}
