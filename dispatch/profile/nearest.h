/* Finds the profile entries that are nearest to a problem. */
#ifndef LOWTRI_DISPATCH_PROFILE_NEAREST_H
#define LOWTRI_DISPATCH_PROFILE_NEAREST_H

#include "dispatch/profile/format.h"

/* Sizes on a logarithmic scale, weighted by how far a difference moves the best tiling. */
struct coordinates {
    uint8_t along[8];
};

/* Problems of one class are tuned as one. Those of different kinds are never near each other. */
struct problem_class {
    int kind; /* the key type, the products allowed, and prefill or decode */
    struct coordinates at;
};

struct problem_class lowtri_classify(const struct problem *problem, int decode_rows);
bool lowtri_is_same_class(const struct problem *a, const struct problem *b, int decode_rows);

enum { PROBLEM_KINDS = 4 * (LOWTRI_FP8 + 1) };

struct indexed_entry;

/* The entries that one context may use, by kind. */
struct entry_index {
    struct indexed_entry *items;
    int starts[PROBLEM_KINDS + 1];
    int decode_rows;
};

/* Indexes the context's profile. The items are released with free. */
lowtri_status lowtri_index_entries(lowtri_context *context, lowtri_error *error);

/* Either may be NULL. Among equally near entries, the last in the file wins. */
struct nearest_entries {
    /* Whatever it was tuned on: it sets rounding, which no thread count may change. */
    const struct profile_entry *tiles;
    /* Tuned on this context's cores and threads, and on a problem no smaller. */
    const struct profile_entry *layout;
};

struct nearest_entries lowtri_nearest_entries(const struct entry_index *index,
                                              const struct problem *problem);

#endif
