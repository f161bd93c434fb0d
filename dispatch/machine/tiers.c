#include "dispatch/machine/tiers.h"

#include <string.h>

#include "dispatch/error.h"
#include "dispatch/os/cpu.h"
#include "kernels/contract/features.h"

#define DECLARE(name, needs) extern const struct kernel_set lowtri_##name##_kernels;
FOR_EACH_TIER(DECLARE)

#define ROW(name, needs) {&lowtri_##name##_kernels, needs},
static const struct {
    const struct kernel_set *kernels;
    unsigned needs;
} tiers[TIER_COUNT] = {FOR_EACH_TIER(ROW)};

int lowtri_usable_kernels(const struct kernel_set *usable[TIER_COUNT]) {
    const unsigned features = lowtri_cpu_features();
    int count = 0;
    for (int i = TIER_COUNT - 1; i > 0; i--) {
        if ((features & tiers[i].needs) == tiers[i].needs) usable[count++] = tiers[i].kernels;
    }
    usable[count] = tiers[0].kernels;
    return count + 1;
}

lowtri_status lowtri_find_kernels(const char *name, const char *source,
                                  const struct kernel_set **kernels, lowtri_error *error) {
    const struct kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    for (int i = 0; i < count; i++) {
        if (strcmp(name, usable[i]->name) != 0) continue;
        *kernels = usable[i];
        return LOWTRI_OK;
    }
    static const char *const known[] = {TIER_NAMES};
    const int known_count = sizeof known / sizeof *known;
    for (int i = 0; i < known_count; i++) {
        if (strcmp(name, known[i]) == 0)
            return lowtri_fail(error, LOWTRI_UNSUPPORTED,
                               "%s is \"%s\", which this CPU lacks; its best is \"%s\"", source,
                               name, usable[0]->name);
    }
    return REFUSE(error, "%s is \"%.64s\"; expected %s", source, name,
                  lowtri_list_names(known, known_count, "").text);
}
