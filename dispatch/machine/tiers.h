/* Which tiers this machine can run. The table is in kernels/simd/meson.build. */
#ifndef LOWTRI_DISPATCH_MACHINE_TIERS_H
#define LOWTRI_DISPATCH_MACHINE_TIERS_H

#include "kernels/contract/formats.h"
#include "kernels/contract/kernel_set.h"

enum { TIER_COUNT = 0 FOR_EACH_TIER(ONE_MORE) }; /* of this architecture */

/* Fills `usable`, best first, and returns how many there are: at least the portable one. */
int lowtri_usable_kernels(const struct kernel_set *usable[TIER_COUNT]);

/* `source` is the option or variable that `name` came from, for the message. */
lowtri_status lowtri_find_kernels(const char *name, const char *source,
                                  const struct kernel_set **kernels, lowtri_error *error);

#endif
