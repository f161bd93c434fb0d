/* An x86 CPU answers for itself, on every system. */
#include <cpuid.h>

#include "dispatch/os/cpu.h"
#include "kernels/contract/features.h"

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

enum { ZEN_3_AND_4 = 0x19, ZEN_5 = 0x1a };

static unsigned cpu_family(void) {
    const unsigned signature = cpuid(1, 0).eax;
    return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}

/* As measured on a Zen 3 and a Zen 5. Only Zen 4 has AVX-512 in its family. */
static unsigned memory_features(void) {
    if (cpuid(0, 0).ebx != signature_AMD_ebx) return 0;
    if (cpu_family() >= ZEN_5) return FEATURE_MANY_L1_MISSES;
    const bool is_zen_3 = cpu_family() == ZEN_3_AND_4 && !has_all(cpuid(7, 0).ebx, bit_AVX512F);
    return is_zen_3 ? FEATURE_SHALLOW_STREAMS : 0;
}

/* Haswell, Broadwell, Zen 1 and Zen 2 multiply words on half as many pipes as floats. Skylake has
 * a third pipe for the additions, but not while it runs 512 bits. */
static unsigned quick_words(void) {
    if (cpuid(0, 0).ebx == signature_INTEL_ebx)
        return has_all(cpuid(7, 0).ebx, bit_CLFLUSHOPT) ? FEATURE_QUICK_AVX2_WORDS : 0;
    return cpu_family() >= ZEN_3_AND_4 ? FEATURE_QUICK_AVX2_WORDS | FEATURE_QUICK_AVX512_WORDS : 0;
}

unsigned lowtri_cpu_features(void) {
    const unsigned ymm_state = 0x06, zmm_state = 0xe6, tile_state = 0x60000;
    const unsigned amx_bf16 = 1 << 22, amx_tile = 1 << 24; /* compilers name these differently */
    const unsigned implied_by_avx = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT;
    if (!has_all(cpuid(1, 0).ecx, implied_by_avx | bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
        !has_all(saved_state(), ymm_state))
        return 0;
    const struct cpuid extended = cpuid(7, 0);
    const unsigned newest = extended.eax >= 1 ? cpuid(7, 1).eax : 0;
    unsigned features = has_all(extended.ebx, bit_AVX2) ? FEATURE_AVX2 | quick_words() : 0;
    features |= memory_features();
    if (has_all(newest, bit_AVXVNNI)) features |= FEATURE_AVX_VNNI;
    if (!has_all(saved_state(), zmm_state)) return features;
    if (has_all(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL))
        features |= FEATURE_AVX512;
    if (has_all(extended.ecx, bit_AVX512VNNI)) features |= FEATURE_AVX512_VNNI;
    if (has_all(newest, bit_AVX512BF16)) features |= FEATURE_AVX512_BF16;
    if (has_all(extended.edx, amx_bf16 | amx_tile) && has_all(saved_state(), tile_state))
        features |= FEATURE_AMX_BF16;
    return features;
}
