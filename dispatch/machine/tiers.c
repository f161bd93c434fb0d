#include "dispatch/machine/tiers.h"

#include <string.h>

#include "dispatch/error.h"

extern const struct kernel_set lowtri_kernels_portable;

#if defined(__x86_64__)
#include <cpuid.h>

extern const struct kernel_set lowtri_kernels_avx2, lowtri_kernels_avx512,
    lowtri_kernels_avx512bf16;

struct cpuid {
    unsigned eax, ebx, ecx, edx;
};

/* All zero for a leaf that the CPU does not have. */
static struct cpuid cpuid(unsigned leaf, unsigned subleaf) {
    struct cpuid result = {0};
    __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
    return result;
}

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

/* The register files that the OS saves. XGETBV faults without OSXSAVE. */
static unsigned saved_state(void) {
    unsigned low = 0, high = 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

/* How many of `tiers`, each of which needs the ones before it, can run. */
static int usable_tiers(void) {
    const unsigned ymm_state = 0x06, zmm_state = 0xe6;
    const unsigned implied_by_avx = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT;
    const struct cpuid extended = cpuid(7, 0);
    if (!has_all(cpuid(1, 0).ecx, implied_by_avx | bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
        !has_all(saved_state(), ymm_state) || !has_all(extended.ebx, bit_AVX2))
        return 1;
    if (!has_all(saved_state(), zmm_state) ||
        !has_all(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL))
        return 2;
    if (!has_all(extended.ecx, bit_AVX512VNNI) || extended.eax < 1 ||
        !has_all(cpuid(7, 1).eax, bit_AVX512BF16))
        return 3;
    return 4;
}

static const struct kernel_set *const tiers[] = {&lowtri_kernels_portable, &lowtri_kernels_avx2,
                                                 &lowtri_kernels_avx512,
                                                 &lowtri_kernels_avx512bf16};

#elif defined(__aarch64__)
#include <sys/auxv.h>

extern const struct kernel_set lowtri_kernels_neon, lowtri_kernels_neonbf16;

static int usable_tiers(void) {
    const unsigned long armv8_2_with_dot = HWCAP_ATOMICS | HWCAP_ASIMDRDM | HWCAP_ASIMDDP;
    const unsigned long features = getauxval(AT_HWCAP);
    if (!(features & HWCAP_ASIMD)) return 1;
    if ((features & armv8_2_with_dot) != armv8_2_with_dot || !(getauxval(AT_HWCAP2) & HWCAP2_BF16))
        return 2;
    return 3;
}

static const struct kernel_set *const tiers[] = {&lowtri_kernels_portable, &lowtri_kernels_neon,
                                                 &lowtri_kernels_neonbf16};

#else

static int usable_tiers(void) {
    return 1;
}

static const struct kernel_set *const tiers[] = {&lowtri_kernels_portable};

#endif

int lowtri_usable_kernels(const struct kernel_set *usable[MAX_KERNEL_SETS]) {
    const int count = usable_tiers();
    for (int i = 0; i < count; i++) usable[i] = tiers[count - 1 - i];
    return count;
}

lowtri_status lowtri_find_kernels(const char *name, const char *source,
                                  const struct kernel_set **kernels, lowtri_error *error) {
    static const char *const known[] = {"portable",   "avx2", "avx512",
                                        "avx512bf16", "neon", "neonbf16"};
    const int count = usable_tiers();
    for (int i = 0; i < count; i++) {
        if (strcmp(name, tiers[i]->name) == 0) {
            *kernels = tiers[i];
            return LOWTRI_OK;
        }
    }
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(name, known[i]) == 0)
            return lowtri_fail(error, LOWTRI_UNSUPPORTED,
                               "%s is \"%s\", which this CPU lacks; its best is \"%s\"", source,
                               name, tiers[count - 1]->name);
    }
    return REFUSE(error,
                  "%s is \"%.64s\"; expected portable, avx2, avx512, avx512bf16, neon or neonbf16",
                  source, name);
}
