/* Which kernel sets this CPU and OS can run. */
#ifndef LOWTRI_DISPATCH_MACHINE_TIERS_H
#define LOWTRI_DISPATCH_MACHINE_TIERS_H

#include "kernels/contract/kernel_set.h"
#include "lowtri.h"

enum { MAX_KERNEL_SETS = 4 };

/* Fills `usable`, best first, and returns how many there are: at least the portable one. */
int lowtri_usable_kernels(const struct kernel_set *usable[MAX_KERNEL_SETS]);

/* `source` is the option or variable that `name` came from, for the message. */
lowtri_status lowtri_find_kernels(const char *name, const char *source,
                                  const struct kernel_set **kernels, lowtri_error *error);

#endif
