#include "kernels/contract/features.h"

#include <sys/auxv.h>

#include "dispatch/os/cpu.h"

unsigned lowtri_cpu_features(void) {
#if defined(__aarch64__)
    const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    const unsigned long armv8_2 = HWCAP_ATOMICS | HWCAP_ASIMDRDM;
    const unsigned long has_i8mm = 1 << 13, has_bf16 = 1 << 14; /* glibc names them from 2.32 on */
    unsigned features = first & HWCAP_ASIMD ? FEATURE_NEON : 0;
    if ((first & armv8_2) != armv8_2) return features;
    if (first & HWCAP_ASIMDDP) features |= FEATURE_ARM_DOT;
    if (second & has_bf16) features |= FEATURE_ARM_BF16;
    if (second & has_i8mm) features |= FEATURE_ARM_I8MM;
    return features;
#else
    return 0;
#endif
}
