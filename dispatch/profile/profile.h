/* A context's tuning profile, and whether it could be used. */
#ifndef LOWTRI_DISPATCH_PROFILE_PROFILE_H
#define LOWTRI_DISPATCH_PROFILE_PROFILE_H

#include "dispatch/profile/format.h"

enum profile_status { PROFILE_MISSING, PROFILE_LOADED, PROFILE_REJECTED };

struct profile {
    char path[MAX_PATH_BYTES];
    enum profile_status status;
    lowtri_error reason;
    struct profile_entries entries; /* empty unless loaded */
};

/* Reads profile->path. A missing or rejected file is no failure: only a lack of memory is. If it is
 * loaded and `document` is not NULL, that gets its JSON, for the caller to release. */
lowtri_status lowtri_load_profile(struct profile *profile, const struct identity *identity,
                                  struct json_object **document, lowtri_error *error);

#endif
