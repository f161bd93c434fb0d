/* What a tier can need of the CPU and the operating system, and what the defaults ask of the CPU.
 */
#ifndef LOWTRI_KERNELS_CONTRACT_FEATURES_H
#define LOWTRI_KERNELS_CONTRACT_FEATURES_H

enum feature {
    FEATURE_AVX2 = 1 << 0,   /* with FMA and F16C */
    FEATURE_AVX512 = 1 << 1, /* F, DQ, BW and VL */
    FEATURE_AVX512_BF16 = 1 << 2,
    FEATURE_AVX512_VNNI = 1 << 3,
    FEATURE_NEON = 1 << 4,
    FEATURE_ARM_BF16 = 1 << 5, /* this and the next two come with all of Armv8.2 */
    FEATURE_ARM_DOT = 1 << 6,
    FEATURE_ARM_I8MM = 1 << 7,
    FEATURE_AVX_VNNI = 1 << 8,

    /* At that vector length, VPMADDWD and VPADDD together do more products than FMA. */
    FEATURE_QUICK_AVX2_WORDS = 1 << 9,
    FEATURE_QUICK_AVX512_WORDS = 1 << 10,

    /* Prefetching into L1 keeps as many misses in flight as into L2, and spares a second trip. */
    FEATURE_MANY_L1_MISSES = 1 << 11,
    /* One sequential stream of reads does not get all of the core's bandwidth. */
    FEATURE_SHALLOW_STREAMS = 1 << 12,

    FEATURE_AMX_BF16 = 1 << 13, /* the process may still have to ask for its tiles */
};

#endif
