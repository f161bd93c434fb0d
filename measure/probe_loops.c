/* The build defines PROBE_ISA and PROBE_LOOPS, and lets multiplies and adds fuse. */
#include "measure/probe_loops.h"

#include <string.h>

/* Enough independent sums to hide the latency of every pipe, and few enough to stay in registers.
 */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, SUMS = 24 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, SUMS = 14 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, SUMS = 24 };
#else
enum { VECTOR_BYTES = 16, SUMS = 14 };
#endif

enum { LANES = VECTOR_BYTES / sizeof(float) };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));

/* Volatile on the way in and out, so that the compiler can neither fold a loop nor drop it. */
static inline __attribute__((always_inline)) void repeat(floats (*step)(floats, floats),
                                                         int64_t steps) {
    volatile floats start = (floats){0} + 1, small = (floats){0} + 0x1p-30f;
    const floats factor = small;
    floats sums[SUMS];
#pragma GCC unroll 32
    for (int i = 0; i < SUMS; i++) sums[i] = start;
    for (int64_t done = 0; done < steps; done++) {
#pragma GCC unroll 32
        for (int i = 0; i < SUMS; i++) sums[i] = step(sums[i], factor);
    }
#pragma GCC unroll 32
    for (int i = 0; i < SUMS; i++) start = sums[i];
}

/* Arm accumulates in place, and SSE multiplies in place: neither form needs a copy. */
static inline floats multiply_add(floats sum, floats factor) {
#if defined(__aarch64__)
    return sum * factor + sum;
#else
    return sum * factor + factor;
#endif
}

static double fma_peak(int64_t steps) {
    repeat(multiply_add, steps);
    return 2.0 * LANES * SUMS * (double)steps;
}

#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
static inline floats bf16_dot(floats sum, floats pairs) {
#if defined(__aarch64__)
    __asm__("bfmmla %0.4s, %1.8h, %1.8h" : "+w"(sum) : "w"(pairs));
#else
    __asm__("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(pairs));
#endif
    return sum;
}

static double bf16_dot_peak(int64_t steps) {
#if defined(__aarch64__)
    const double products_per_lane = 4;
#else
    const double products_per_lane = 2;
#endif
    repeat(bf16_dot, steps);
    return 2 * products_per_lane * LANES * SUMS * (double)steps;
}
#else
#define bf16_dot_peak NULL
#endif

static void read_streams(const char *data, int64_t bytes, int streams) {
    const int64_t stream_bytes = bytes / streams;
    words folded = {0};
    for (int64_t offset = 0; offset < stream_bytes; offset += STREAM_STEP_BYTES) {
        for (int stream = 0; stream < streams; stream++) {
#pragma GCC unroll 16
            for (int i = 0; i < STREAM_STEP_BYTES; i += VECTOR_BYTES) {
                words loaded;
                memcpy(&loaded, data + stream * stream_bytes + offset + i, sizeof loaded);
                folded ^= loaded;
            }
        }
    }
    volatile words kept = folded;
    (void)kept;
}

const struct probe_loops PROBE_LOOPS = {PROBE_ISA, {fma_peak, bf16_dot_peak}, read_streams};
