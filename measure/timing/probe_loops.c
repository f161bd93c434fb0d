/* The build defines PROBE_ISA and PROBE_LOOPS, and lets multiplies and adds fuse.
 *
 * The peak is that of a register tile whose operands lie in L1, as a matrix product's do. A loop
 * that stayed in registers would hardly feel a busy sibling thread, which shares the load ports and
 * L1, and would set a limit that no real code could then approach. */
#include "measure/timing/probe_loops.h"

#include <string.h>

/* The sums and one step's operands fill the 32 or 16 vector registers. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, TILE_VECTORS = 4 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, TILE_VECTORS = 2 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, TILE_VECTORS = 4 };
#else
enum { VECTOR_BYTES = 16, TILE_VECTORS = 2 };
#endif

/* At most 18 KiB of operands, so that they stay in an L1 of 32 KiB. */
enum { LANES = VECTOR_BYTES / sizeof(float), TILE_ROWS = 6, DEPTH = 64 };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t integers __attribute__((vector_size(VECTOR_BYTES)));

struct operands {
    floats vectors[DEPTH][TILE_VECTORS];
    float scalars[DEPTH][TILE_ROWS];
};

/* Returns how many lanes it has updated. */
static inline __attribute__((always_inline)) double
repeat_tile(floats (*step)(floats, floats, floats), int64_t passes) {
    /* Sums start at 1 and never move, so nothing overflows or turns subnormal. */
    const float small = 0x1p-30f;
    struct operands operands;
    for (int depth = 0; depth < DEPTH; depth++) {
        for (int i = 0; i < TILE_VECTORS; i++) operands.vectors[depth][i] = small - (floats){0};
        for (int row = 0; row < TILE_ROWS; row++) operands.scalars[depth][row] = small;
    }
    /* Volatile on the way in and out, so that the compiler can neither fold the loop nor drop it.
     */
    volatile floats ends = 1 - (floats){0};
    floats sums[TILE_ROWS * TILE_VECTORS];
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) sums[i] = ends;
    for (int64_t pass = 0; pass < passes; pass++) {
        __asm__ volatile("" : : "r"(&operands) : "memory"); /* they must be loaded again */
#pragma GCC unroll 4
        for (int depth = 0; depth < DEPTH; depth++) {
#pragma GCC unroll 32
            for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++)
                sums[i] = step(sums[i], operands.vectors[depth][i % TILE_VECTORS],
                               operands.scalars[depth][i / TILE_VECTORS] - (floats){0});
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) ends = sums[i];
    return (double)passes * DEPTH * TILE_ROWS * TILE_VECTORS * LANES;
}

static inline floats multiply_add(floats sum, floats left, floats right) {
    return left * right + sum;
}

static double fma_peak(int64_t passes) {
    return 2 * repeat_tile(multiply_add, passes);
}

#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
static inline floats bf16_dot(floats sum, floats left, floats right) {
#if defined(__aarch64__)
    __asm__("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(left), "w"(right));
#else
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
#endif
    return sum;
}

static double bf16_dot_peak(int64_t passes) {
#if defined(__aarch64__)
    const double products_per_lane = 4;
#else
    const double products_per_lane = 2;
#endif
    return 2 * products_per_lane * repeat_tile(bf16_dot, passes);
}
#else
#define bf16_dot_peak NULL
#endif

static void read_streams(const char *data, int64_t bytes, int streams) {
    const int64_t stream_bytes = bytes / streams;
    integers folded = {0};
    for (int64_t offset = 0; offset < stream_bytes; offset += STREAM_STEP_BYTES) {
        for (int stream = 0; stream < streams; stream++) {
#pragma GCC unroll 16
            for (int i = 0; i < STREAM_STEP_BYTES; i += VECTOR_BYTES) {
                integers loaded;
                memcpy(&loaded, data + stream * stream_bytes + offset + i, sizeof loaded);
                folded ^= loaded;
            }
        }
    }
    volatile integers kept = folded;
    (void)kept;
}

const struct probe_loops PROBE_LOOPS = {PROBE_ISA, {fma_peak, bf16_dot_peak}, read_streams};
