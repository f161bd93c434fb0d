/* A tuning profile as JSON. docs/reference/tuner.md describes the format. */
#ifndef LOWTRI_DISPATCH_PROFILE_FORMAT_H
#define LOWTRI_DISPATCH_PROFILE_FORMAT_H

#include "dispatch/profile/entry.h"
#include "dispatch/profile/identity.h"

enum { PROFILE_FORMAT_VERSION = 1, MAX_PROFILE_BYTES = 1 << 20 };

struct json_object;

/* Refuses a profile that is malformed, out of range, newer or from another machine. */
lowtri_status lowtri_profile_decode(struct json_object *profile, const struct identity *identity,
                                    struct profile_entries *entries, lowtri_error *error);

/* A profile with no entries, and one entry for its list. Both are NULL when memory is short. */
struct json_object *lowtri_encode_empty_profile(const struct identity *identity);
struct json_object *lowtri_encode_entry(const struct profile_entry *entry);

#endif
