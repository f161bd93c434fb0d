/* Every choice whose best value depends on the CPU: the variants of the stream, and the sizes at
 * which one algorithm or engine overtakes another. Dispatch, the profile, the tuner, the benchmarks
 * and the tests all read these tables. */
#ifndef LOWTRI_KERNELS_CONTRACT_VARIANTS_H
#define LOWTRI_KERNELS_CONTRACT_VARIANTS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/contract/features.h"
#include "kernels/contract/inline.h"

/* ---- Variants. None changes a bit of any result. ---- */

/* X(id, name, feature, values...). The first value is the default, or the second on a CPU with that
 * feature. No value is zero. */
#define FOR_EACH_VARIANT(X)                                                               \
    /* The cache that K and V are prefetched into. */                                     \
    X(PREFETCH_LEVEL, "prefetch_level", FEATURE_MANY_L1_MISSES, 2, 1)                     \
    /* How far prefetching runs ahead of the slice that is being read. */                 \
    X(PREFETCH_KIB, "prefetch_kib", 0, 4, 16, 1)                                          \
    /* Along the order of reading, or along K and V at once where both are plain runs. */ \
    X(PREFETCH_STREAMS, "prefetch_streams", FEATURE_SHALLOW_STREAMS, 1, 2)                \
    /* The most rows in a register tile. A taller one widens K and V less often. */       \
    X(REGISTER_ROWS, "register_rows", 0, 8, 4, 3)                                         \
    /* Of the K or V that a head's rows take before the next keys are read. */            \
    X(SLICE_KIB, "slice_kib", 0, 18, 36, 5)

#define VARIANT_ID(id, ...) VARIANT_##id,
enum variant { FOR_EACH_VARIANT(VARIANT_ID) VARIANT_COUNT };

enum { MAX_VARIANT_VALUES = 3 };

struct variant_row {
    const char *name;
    unsigned feature;
    int values[MAX_VARIANT_VALUES + 1]; /* ended by zero */
};

#define VARIANT_ROW(id, name, feature, ...) {name, feature, {__VA_ARGS__}},
static const struct variant_row variant_table[VARIANT_COUNT] = {FOR_EACH_VARIANT(VARIANT_ROW)};

/* For each row of the table, an index into its values. */
struct variants {
    uint8_t picks[VARIANT_COUNT];
};

INLINE int value_of(struct variants variants, enum variant variant) {
    return variant_table[variant].values[variants.picks[variant]];
}

INLINE int value_count(enum variant variant) {
    int count = 1;
    while (variant_table[variant].values[count]) count++;
    return count;
}

INLINE struct variants default_variants(unsigned features) {
    struct variants variants;
    for (int i = 0; i < VARIANT_COUNT; i++)
        variants.picks[i] = (features & variant_table[i].feature) != 0;
    return variants;
}

/* ---- Thresholds. dispatch/profile/crossovers.c applies them. ---- */

/* For each folder of vector operations. */
struct thresholds {
    /* The most folded rows for which decode beats packing K and V, by their format. */
    int halves_rows, f32_rows, slow_format_rows;
    int code_rows; /* for the blocks that have no int8 products, which are the slowest to widen */
    /* The most in rows under WIDE_COLUMNS, where summing across lanes weighs more. */
    int narrow_rows;
    /* Without VNNI, the features without which int16 products are no faster than FMA. */
    unsigned int16_needs;
    bool unrolls_widths; /* whether common head widths are worth code of their own */
};

/* clang-format off */
static const struct thresholds
    portable_thresholds = { 6,  6,  4,  4,  6, 0,                          false},
    avx2_thresholds     = {24, 12,  8,  6, 24, FEATURE_QUICK_AVX2_WORDS,   true},
    avx512_thresholds   = {24, 24, 12, 12, 22, FEATURE_QUICK_AVX512_WORDS, true},
    neon_thresholds     = {11, 11,  8,  8, 11, 0,                          true};
/* clang-format on */

enum {
    WIDE_COLUMNS = 128,
    /* From this many rows on, prefill may win if they fill its lanes. Against decode, it does so
     * only up to that many keys, or on rows so wide that a slice and Q overflow L1. */
    LEAST_PREFILL_ROWS = 16,
    FEWEST_KEYS = 8, /* over these, prefill wins with its lanes half empty */
    SHORT_CACHE_KEYS = 256,
    MOST_DECODE_ROW_BYTES = 2048,

    /* What integer products need to pay for scaling the rows of Q, K and V: columns in Q and V
     * together, and products for each row that is scaled. Without VNNI they save less. */
    LEAST_INTEGER_COLUMNS = 32,
    LEAST_INTEGER_PRODUCTS = 3000,
    LEAST_SLOW_INTEGER_COLUMNS = 64,
    LEAST_SLOW_INTEGER_PRODUCTS = 8192,
    LEAST_KEYS_FOR_INT8_OVER_BF16 = 192,

    /* Prefill's default tiles. A large L1 holds a panel's Q and scores beside 128 packed keys. */
    ASSUMED_L2_BYTES = 512 << 10,
    MAX_DEFAULT_QUERY_TILE = 512,
    LARGE_L1_BYTES = 64 << 10,
};

#endif
