/* Every operation of a tier's simd/ folder. */
#include "kernels/base/linkage.h"
#include "kernels/formats/formats.h"
#include "kernels/softmax/transcendental.h"
#include "tests/kernels/checks.h"
#if HAS_BF16_DOT
#include "bf16_dot.h"
#endif
#if HAS_INT16_DOT
#include "int16_dot.h"
#endif
#if HAS_INT8_DOT
#include "int8_dot.h"
#endif

enum { WIDEST = 16 }; /* operations across lanes are checked on groups of this many floats */

#define FLOATS(x) __builtin_convertvector((vec_i32)(x), vec)

/* Of the vectors a, b and c, and of `bytes`, which has four for each lane. */
#define LANE_BY_LANE(name, expression)                                           \
    static void name(struct check_run *run) {                                    \
        for (int i = 0; i < VECTOR_FLOATS; i += LANES) {                         \
            UNUSED const vec a = vec_load(run->a + i), b = vec_load(run->b + i), \
                             c = vec_load(run->c + i);                           \
            UNUSED const char *bytes = run->bytes + 4 * i;                       \
            vec_store(run->out + i, expression);                                 \
        }                                                                        \
    }

INLINE vec stored_bytes(vec_i32 x) {
    char bytes[LANES];
    vec_store_i8(bytes, x);
    return FLOATS(vec_load_i8(bytes));
}

LANE_BY_LANE(check_copy, a)
LANE_BY_LANE(check_splat, vec_splat(run->a[i / WIDEST]))
LANE_BY_LANE(check_fma, vec_fma(a, b, c))
LANE_BY_LANE(check_two_products, vec_fma(a, c, b *a))
LANE_BY_LANE(check_max, vec_max(a, b))
LANE_BY_LANE(check_min, vec_min(a, b))
LANE_BY_LANE(check_keep,
             vec_keep(a, (vec_u32)vec_load(bytes), (vec_u32){0} + (1U << i / WIDEST % 32), b))
LANE_BY_LANE(check_at_most, FLOATS((vec_at_most(a, b) >> vec_lane_numbers()) & 1))
LANE_BY_LANE(check_fraction, vec_fraction(a * 9))
LANE_BY_LANE(check_scale_by_power,
             vec_scale_by_power(a *POWER_SHORTFALL,
                                vec_clamp_exponent(vec_abs(b) * -3 - EXPONENT_OFFSET)))
LANE_BY_LANE(check_exp, vec_exp(vec_abs(a) * -5))
LANE_BY_LANE(check_tanh, vec_tanh(a * 4))
LANE_BY_LANE(check_widen_u16, FLOATS(vec_widen_u16(vec_load_u16(run->bytes + 2 * i))))
LANE_BY_LANE(check_load_i8, FLOATS(vec_load_i8(run->bytes + i)))
LANE_BY_LANE(check_load_i8_as_u16, FLOATS(vec_widen_u16(vec_load_i8_as_u16(run->bytes + i))))
LANE_BY_LANE(check_load_upper_halves,
             FLOATS((vec_u32)vec_load_upper_halves(run->bytes + 2 * i) >> 8))
LANE_BY_LANE(check_words_from_i8,
             FLOATS(vec_widen_u16(vec_half_of(vec_words_from_i8(vec_load_half(run->bytes +
                                                                              (i & -(2 * LANES)))),
                                              (i & LANES) != 0))))
LANE_BY_LANE(check_from_f16, vec_from_f16(vec_load_u16(run->bytes + 2 * i) & 0xbfff))
LANE_BY_LANE(check_to_f16, FLOATS(vec_widen_u16(vec_to_f16(a *b * 1e4F))))

LANE_BY_LANE(check_store_i8, stored_bytes((vec_i32)a >> 15))

static void check_nonzero_bytes(struct check_run *run) {
    for (int i = 0; i < VECTOR_FLOATS; i += 4) {
        const uint64_t bits = nonzero_bytes(run->bytes + 16 * i);
        for (int part = 0; part < 4; part++) run->out[i + part] = (uint16_t)(bits >> 16 * part);
    }
}

INLINE vec fold(const float *floats, bool takes_max) {
    vec folded = vec_load(floats);
    for (int i = LANES; i < WIDEST; i += LANES)
        folded = takes_max ? vec_max(folded, vec_load(floats + i)) : folded + vec_load(floats + i);
    return folded;
}

static void check_reduce_sum(struct check_run *run) {
    for (int i = 0; i < VECTOR_FLOATS; i += WIDEST) {
        run->out[i] = vec_reduce_sum(fold(run->a + i, false));
    }
}

static void check_reduce_max(struct check_run *run) {
    for (int i = 0; i < VECTOR_FLOATS; i += WIDEST) {
        run->out[i] = vec_reduce_max(fold(run->a + i, true));
    }
}

static void check_store_sums(struct check_run *run) {
    for (int i = 0; i < VECTOR_FLOATS; i += 4 * WIDEST) {
        vec four[4];
        for (int j = 0; j < 4; j++) four[j] = fold(run->a + i + j * WIDEST, false);
        vec_store_sums(run->out + i, four);
    }
}

static void check_transpose(struct check_run *run) {
    enum { SIDE = 32 };
    for (int row = 0; row < SIDE; row += LANES) {
        for (int column = 0; column < SIDE; column += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = vec_load(run->a + (row + i) * SIDE + column);
            vec_transpose(square);
            for (int i = 0; i < LANES; i++)
                vec_store(run->out + (column + i) * SIDE + row, square[i]);
        }
    }
}

/* Copies 1 to 15 floats: whole vectors while they fit, and then a part of one. */
INLINE void copy_short_rows(struct check_run *run, bool loads_part) {
    for (int i = 0; i < VECTOR_FLOATS; i += WIDEST) {
        const int count = i / WIDEST % WIDEST, whole = count / LANES * LANES;
        memcpy(run->out + i, run->a + i, whole * sizeof(float));
        float *to = run->out + i + whole;
        const float *from = run->a + i + whole;
        const int64_t bytes = (count - whole) * (int64_t)sizeof(float);
        if (loads_part)
            vec_store(to, vec_load_bytes(from, bytes));
        else
            vec_store_bytes(to, vec_load(from), bytes);
    }
}

static void check_load_bytes(struct check_run *run) {
    copy_short_rows(run, true);
}

static void check_store_bytes(struct check_run *run) {
    copy_short_rows(run, false);
}

#if HAS_BF16_DOT
LANE_BY_LANE(check_dot_pairs, vec_dot_pairs(vec_pair_up(a, b), vec_pair_up(c, a), vec_zero()))

static void check_join_bf16(struct check_run *run) {
    for (int i = 0; i < VECTOR_FLOATS; i += 2 * LANES) {
        const vec joined = vec_join_bf16(vec_load(run->a + i), vec_load(run->a + i + LANES));
        vec_store(run->out + i, load_bf16((const char *)&joined, 0));
        vec_store(run->out + i + LANES, load_bf16((const char *)&joined, LANES));
    }
}
#endif

/* Queries are odd, and so never -128. */
static void check_four_products(struct check_run *run) {
    const int8_t *keys = (const int8_t *)run->bytes, *queries = keys + 4 * VECTOR_FLOATS;
    for (int i = 0; i < VECTOR_FLOATS; i++) {
        int sum = 0;
        for (int j = 4 * i; j < 4 * i + 4; j++) sum += keys[j] * (queries[j] | 1);
        run->out[i] = (float)sum;
    }
}

#if HAS_QUICK_INT8_DOT
INLINE vec dot_quads(const char *bytes) {
    const vec queries = (vec)((vec_u32)vec_load(bytes + 4 * VECTOR_FLOATS) | 0x01010101);
    const vec_u32 bias = (vec_u32){0} + 0x01010101U * KEY_BIAS;
    const vec start = (vec) - (vec_i32)vec_dot_quads((vec)bias, queries, vec_zero());
    return vec_from_i32(vec_dot_quads((vec)((vec_u32)vec_load(bytes) ^ bias), queries, start));
}

LANE_BY_LANE(check_dot_quads, dot_quads(bytes))
#endif

/* The second words are odd too, so that no sum overflows. */
static void check_word_products(struct check_run *run) {
    for (int i = 0; i < VECTOR_FLOATS; i++) {
        int16_t a[2], b[2];
        memcpy(a, run->bytes + 4 * i, sizeof a);
        memcpy(b, run->bytes + 4 * (VECTOR_FLOATS + i), sizeof b);
        run->out[i] = (float)(a[0] * (b[0] | 1) + a[1] * (b[1] | 1));
    }
}

#if HAS_INT16_DOT
LANE_BY_LANE(check_dot_words,
             vec_from_i32(vec_dot_words(
                 vec_load(bytes), (vec)((vec_u32)vec_load(bytes + 4 * VECTOR_FLOATS) | 0x10001),
                 vec_zero())))
#endif

#define EXACT(name_) \
    { .name = #name_, .run = check_##name_ }
#define ROUNDED(name_) \
    { .name = #name_, .run = check_##name_, .tolerance = 2e-7F }

static const struct check vector_checks[] = {
    EXACT(copy),
    EXACT(splat),
    ROUNDED(fma),
    ROUNDED(two_products),
    EXACT(max),
    EXACT(min),
    EXACT(keep),
    EXACT(at_most),
    EXACT(fraction),
    EXACT(scale_by_power),
    ROUNDED(exp),
    {"tanh", check_tanh, .tolerance = 8e-7F}, /* each is within 4e-7 of the truth */
    EXACT(widen_u16),
    EXACT(load_i8),
    EXACT(store_i8),
    EXACT(load_i8_as_u16),
    EXACT(load_upper_halves),
    EXACT(words_from_i8),
    EXACT(from_f16),
    EXACT(to_f16),
    EXACT(nonzero_bytes),
    ROUNDED(reduce_sum),
    EXACT(reduce_max),
    ROUNDED(store_sums),
    EXACT(transpose),
    EXACT(load_bytes),
    EXACT(store_bytes),
    EXACT(four_products),
    EXACT(word_products),
#if HAS_INT16_DOT
    {"dot_words", check_dot_words, .model = "word_products"},
#endif
#if HAS_BF16_DOT
    {"dot_pairs", check_dot_pairs, 2e-7F, .model = "two_products"},
    {"join_bf16", check_join_bf16, .model = "copy"},
#endif
#if HAS_QUICK_INT8_DOT
    {"dot_quads", check_dot_quads, .model = "four_products"},
#endif
    {0},
};

/* `count` is a multiple of WIDEST. */
static void apply_exp(float *values, int count) {
    for (int i = 0; i < count; i += LANES) vec_store(values + i, vec_exp(vec_load(values + i)));
}

static void apply_tanh(float *values, int count) {
    for (int i = 0; i < count; i += LANES) vec_store(values + i, vec_tanh(vec_load(values + i)));
}

extern const struct check kernel_checks[] PER_TIER(kernel_checks);
const struct tier_checks checks PER_TIER(checks) = {vector_checks, kernel_checks, apply_exp,
                                                    apply_tanh};
