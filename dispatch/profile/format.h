/* A tuning profile as JSON. docs/tuning.md describes the format. */
#ifndef LOWTRI_DISPATCH_PROFILE_FORMAT_H
#define LOWTRI_DISPATCH_PROFILE_FORMAT_H

#include <json.h>

#include "dispatch/machine/topology.h"

enum { PROFILE_FORMAT_VERSION = 1, MAX_PROFILE_BYTES = 1 << 20, IDENTITY_FACTS = 5 };

/* What makes two machines alike. A host name or a count of cores is no part of it. */
struct identity {
    struct {
        const char *name;
        char value[128];
    } facts[IDENTITY_FACTS];
};

struct identity lowtri_identify(const struct topology *topology);

struct profile_entry {
    bool is_stale; /* tuned for another revision of the kernels; the rest is then left unread */
    struct problem problem;
    struct tiling tiling;
    int cores, pool_threads; /* what the tuner could use, and what it was told to */
    bool isa_is_fixed;       /* the tuner had no choice of kernels */
};

/* The entries are in the order of the file, and are released with free. */
struct profile_entries {
    struct profile_entry *items;
    int count;
};

/* Refuses a profile that is malformed, out of range, newer or from another machine. */
lowtri_status lowtri_profile_decode(json_object *profile, const struct identity *identity,
                                    struct profile_entries *entries, lowtri_error *error);

/* The same for text, which needs no terminator. */
lowtri_status lowtri_profile_parse(const char *text, size_t length, const struct identity *identity,
                                   struct profile_entries *entries, lowtri_error *error);

extern const char *const lowtri_placement_names[2];

#endif
