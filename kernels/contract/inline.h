/* Called with constant arguments, INLINE functions specialise as templates would. A sanitizer would
 * take minutes to instrument every copy, so its builds keep one. */
#ifndef LOWTRI_KERNELS_CONTRACT_INLINE_H
#define LOWTRI_KERNELS_CONTRACT_INLINE_H

#define UNUSED __attribute__((unused))

/* Hides where a variable came from. Otherwise gcc computes every address of an unrolled loop ahead
 * of it, and spills them. */
#define KEEP_IN_LOOP(variable) __asm__ volatile("" : "+r"(variable))

#ifdef LOWTRI_UNSPECIALISED
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* given a count, it would unroll before inlining has made the bounds constant */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#endif

#endif
