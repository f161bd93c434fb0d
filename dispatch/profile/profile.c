#include "dispatch/profile/profile.h"

#include <errno.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/profile/json_file.h"

lowtri_status lowtri_load_profile(struct profile *profile, const struct identity *identity,
                                  json_object **document, lowtri_error *error) {
    profile->entries = (struct profile_entries){0};
    profile->reason.message[0] = '\0';
    const enum file_kind kind = lowtri_file_kind(profile->path);
    if (kind == FILE_MISSING || kind == FILE_UNREACHABLE) {
        profile->status = kind == FILE_MISSING ? PROFILE_MISSING : PROFILE_REJECTED;
        lowtri_describe(&profile->reason, "%s",
                        kind == FILE_MISSING ? "there is no such file; lowtri-tune makes one"
                                             : strerror(errno));
        return LOWTRI_OK;
    }

    /* Opening a pipe could block for ever. */
    json_object *json = NULL;
    lowtri_status status =
        kind == FILE_REGULAR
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
