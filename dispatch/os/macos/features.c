#include "kernels/contract/features.h"

#include <stddef.h>
#include <sys/sysctl.h>

#include "dispatch/os/cpu.h"

/* A name that this version of macOS does not know is a feature that it lacks. */
static bool has(const char *name) {
    int32_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value != 0;
}

/* Every Apple CPU since the M1 is past Armv8.2. */
unsigned lowtri_cpu_features(void) {
    unsigned features = FEATURE_NEON;
    if (has("hw.optional.arm.FEAT_DotProd")) features |= FEATURE_ARM_DOT;
    if (has("hw.optional.arm.FEAT_BF16")) features |= FEATURE_ARM_BF16;
    if (has("hw.optional.arm.FEAT_I8MM")) features |= FEATURE_ARM_I8MM;
    return features;
}
