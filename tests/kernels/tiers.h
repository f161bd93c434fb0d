/* The checks of a tier, by its name. */
#ifndef LOWTRI_TESTS_KERNELS_TIERS_H
#define LOWTRI_TESTS_KERNELS_TIERS_H

#include <string.h>

#include "dispatch/machine/tiers.h"
#include "tests/kernels/checks.h"

enum { EXIT_SKIPPED = 77 };

#define DECLARE_CHECKS(name, needs) extern const struct tier_checks lowtri_##name##_checks;
FOR_EACH_TIER(DECLARE_CHECKS)

#define RETURN_IF_NAMED(name, needs) \
    if (strcmp(tier, #name) == 0) return &lowtri_##name##_checks;

static inline const struct tier_checks *checks_of(const char *tier) {
    FOR_EACH_TIER(RETURN_IF_NAMED)
    return NULL;
}

#endif
