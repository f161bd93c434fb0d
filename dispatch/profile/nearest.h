/* Finds the profile entries that are nearest to a problem. */
#ifndef LOWTRI_DISPATCH_PROFILE_NEAREST_H
#define LOWTRI_DISPATCH_PROFILE_NEAREST_H

#include "dispatch/profile/entry.h"
#include "kernels/contract/formats.h"

/* Problems of different kinds are never near each other. A kind is a key type, the fastest
 * algorithm on the context's own kernels, and the last of f32, int16 and bf16 that is allowed. */
enum { PROBLEM_KINDS = TYPE_COUNT * ENGINE_INT8 * ALGORITHM_COUNT };

/* Who asks. Entries that were tuned in another way apply in part, or not at all. */
struct profile_user {
    const struct kernel_set *kernels;
    const struct kernel_set *bf16_kernels; /* the default for problems that allow bf16 products */
    bool isa_is_fixed;                     /* by an option or the environment */
    int cores, threads;
};

static inline const struct kernel_set *default_kernels(const struct profile_user *user,
                                                       const struct problem *problem) {
    return problem->allows_bf16_dot ? user->bf16_kernels : user->kernels;
}

/* Problems of one class are tuned as one. */
bool lowtri_is_same_class(const struct profile_user *user, const struct problem *a,
                          const struct problem *b);

/* The entries that one user may use, by kind. */
struct entry_index {
    struct profile_user user;
    struct indexed_entry *items; /* released with free */
    int starts[PROBLEM_KINDS + 1];
};

/* Fills an index whose user is set. `entries` must outlive it. */
lowtri_status lowtri_index_entries(struct entry_index *index, const struct profile_entries *entries,
                                   lowtri_error *error);

/* Either may be NULL. Among equally near entries, the last in the file wins. */
struct nearest_entries {
    /* Tuned on any cores and threads: tiles change rounding, which the thread count must not. */
    const struct profile_entry *tiles;
    /* Tuned on the user's own cores and threads, and on a problem no smaller. */
    const struct profile_entry *layout;
    bool is_own_class; /* of `tiles` */
};

struct nearest_entries lowtri_nearest_entries(const struct entry_index *index,
                                              const struct problem *problem);

#endif
