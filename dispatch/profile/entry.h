/* What a profile holds. */
#ifndef LOWTRI_DISPATCH_PROFILE_ENTRY_H
#define LOWTRI_DISPATCH_PROFILE_ENTRY_H

#include "dispatch/profile/tiling.h"

struct profile_entry {
    bool is_stale; /* tuned for another revision of the kernels; the rest may then be unread */
    struct problem problem;
    struct tiling tiling;
    int cores, pool_threads; /* what the tuner could use, and what it was told to */
    bool isa_is_fixed;       /* the tuner had no choice of kernels */
    /* In folded rows: the crossovers of an algorithm that it overrules with. */
    int32_t least_rows, most_rows;
};

/* The entries are in the order of the file, and are released with free. */
struct profile_entries {
    struct profile_entry *items;
    int count;
};

#endif
