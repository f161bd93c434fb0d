/* From a problem to its tiling and its method. */
#ifndef LOWTRI_DISPATCH_PLAN_CHOOSER_H
#define LOWTRI_DISPATCH_PLAN_CHOOSER_H

#include "dispatch/profile/nearest.h"

/* What a context knows that bears on those choices. It never changes. */
struct chooser {
    const struct topology *topology;
    unsigned features; /* of the CPU */
    struct entry_index index;
};

/* Fills in which products a precision allows for these types. */
void lowtri_allow_engines(struct problem *problem, lowtri_precision precision,
                          lowtri_type value_type, lowtri_type output_type);

/* What a problem runs with when no profile entry is near it. */
struct tiling lowtri_default_tiling(const struct chooser *chooser, const struct problem *problem);

/* The profile's nearest entry, else the default. This is on the path of every call: it takes no
 * lock and allocates nothing. */
struct tiling lowtri_choose_tiling(const struct chooser *chooser, const struct problem *problem);

/* The last engine that the problem allows and the algorithm gains from. */
enum engine_id lowtri_choose_engine(const struct chooser *chooser, const struct tiling *tiling,
                                    const struct algorithm *algorithm,
                                    const struct problem *problem);

#endif
