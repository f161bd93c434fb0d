/* The floating-point mode that the library computes in, whatever the host has set.
 *
 * Round to nearest, no traps, and subnormal operands and results count as zero: real models put
 * logits 50 and more apart, and subnormal products are a hundred times slower on some CPUs. */
#ifndef LOWTRI_KERNELS_CONTRACT_FLOAT_MODE_H
#define LOWTRI_KERNELS_CONTRACT_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t float_mode;

static inline void restore_float_mode(const float_mode *mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(*mode) : "memory");
}

static inline float_mode enter_float_mode(void) {
    const float_mode no_traps = 0x1f80, zero_results = 0x8000, zero_operands = 0x40;
    const float_mode ours = no_traps | zero_results | zero_operands;
    float_mode hosts = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(hosts) : : "memory");
    restore_float_mode(&ours);
    return hosts;
}

#elif defined(__aarch64__)

typedef struct {
    uint64_t control, status;
} float_mode;

static inline void restore_float_mode(const float_mode *mode) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1"
                     :
                     : "r"(mode->control), "r"(mode->status)
                     : "memory");
}

static inline float_mode enter_float_mode(void) {
    const float_mode flush_to_zero = {.control = UINT64_C(1) << 24};
    float_mode hosts = {0};
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr"
                     : "=r"(hosts.control), "=r"(hosts.status)
                     :
                     : "memory");
    restore_float_mode(&flush_to_zero);
    return hosts;
}

#else
#include <fenv.h>

typedef fenv_t float_mode;

static inline void restore_float_mode(const float_mode *mode) {
    fesetenv(mode);
}

static inline float_mode enter_float_mode(void) {
    float_mode hosts;
    fegetenv(&hosts);
    fesetenv(FE_DFL_ENV);
    return hosts;
}

#endif

/* Holds the mode until the enclosing block is left, by any path. */
#define IN_OUR_FLOAT_MODE                                                              \
    __attribute__((cleanup(restore_float_mode), unused)) const float_mode hosts_mode = \
        enter_float_mode()

#endif
