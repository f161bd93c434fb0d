/* Rows as int16 pairs, for the engines of both passes.
 *
 * Each row of Q, K and V is whole numbers times a unit of its own, and so are one query's weights
 * in one tile. No unit depends on another query or on a hidden key, and no int32 sum can overflow:
 *
 *   QK  rows have an L2 norm of at most MOST_NORM, so a sum is at most its square
 *   PV  values are at most MOST_VALUE, and the weights add up to at most MOST_WEIGHT_SUM
 *
 * A *spike* is an element of V so far above the others that its unit would cost them more than f16
 * does. Spikes are taken out of their rows, and multiplied in f32. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_INT16_ROWS_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_INT16_ROWS_H

#include <float.h>
#include <math.h>

#include "int16_dot.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/rounding.h"
#include "kernels/prefill/engines/steps.h"
#include "kernels/prefill/transpose.h"

/* The last two leave room for rounding, which adds up to half to each number. */
enum { MOST_WORD = 32767, MOST_VALUE = 8191, MOST_NORM = 46000, MOST_WEIGHT_SUM = 261000 };
_Static_assert((MOST_NORM + 17LL) * (MOST_NORM + 17) < INT32_MAX && LOWTRI_MAX_WIDTH <= 32 * 32,
               "QK fits");
_Static_assert((MOST_WEIGHT_SUM + 1LL * MAX_KEY_TILE) * MOST_VALUE < INT32_MAX, "PV fits");

/* A spike is over SPIKE_RATIO times its row's root mean square. */
enum { SPIKE_RATIO = 7 };

struct spike {
    int32_t column;
    float value; /* zero if there is none */
};

/* Two vectors, each times its factor, rounded and paired lane by lane. */
INLINE vec pair_up(vec first, vec first_factor, vec second, vec second_factor) {
    return (vec)((nearest_integers(first, first_factor) & 0xffff) |
                 nearest_integers(second, second_factor) << 16);
}

/* ---- Q, K and V ---- */

/* Up to LANES rows as floats, with the unit of each and its inverse. */
struct staged_rows {
    float units[LANES], factors[LANES], peaks[LANES];
    uint32_t spiky; /* a bit for each whose peak is a spike */
    const float *floats;
    int64_t width, stride;
    int count;
};

/* A row that is not finite, or whose squares leave the range of f32, gets a unit of NaN. */
static inline struct staged_rows find_units(enum product_kind kind, const float *floats,
                                            int64_t width, int count) {
    struct staged_rows rows = {
        .floats = floats, .width = width, .stride = padded_stride(width), .count = count};
    vec sizes[LANES], squares[LANES];
    for (int i = 0; i < LANES; i++) {
        vec size = vec_zero(), square = vec_zero();
        for (int64_t column = 0; i < rows.count && column < width; column += LANES) {
            const vec x = vec_load(rows.floats + i * rows.stride + column);
            size = vec_max(vec_abs(x), size);
            square = vec_fma(x, x, square);
        }
        sizes[i] = size;
        squares[i] = square;
    }
    const vec size = vec_maxima(sizes), square = vec_sums(squares);
    const vec unit = kind == PV
                         ? size / (float)MOST_VALUE
                         : vec_max(vec_sqrt(square) / (float)MOST_NORM, size / (float)MOST_WORD);
    const vec_i32 fits = (square <= 0x1p120F) & ((size >= 0x1p-48F) | (size == 0));
    vec_store(rows.units, (vec)vec_select(fits, (vec_u32)unit, (vec_u32)vec_splat(NAN)));
    vec_store(rows.factors, (vec)((vec_i32)(1 / unit) & fits & (size != 0)));
    vec_store(rows.peaks, size);
    const vec_i32 is_spiky =
        fits & (size * size * (float)width > square * (SPIKE_RATIO * SPIKE_RATIO));
    rows.spiky = vec_at_most(vec_from_i32((vec)is_spiky), vec_splat(-1));
    return rows;
}

/* find_units or its like. It is a plain inline function, since it is passed by address. */
typedef struct staged_rows unit_finder(enum product_kind kind, const float *floats, int64_t width,
                                       int count);

static inline struct spike take_spike(float *row, float peak) {
    for (int32_t first = 0;; first += LANES) {
        const uint32_t found = vec_at_most(vec_splat(peak), vec_abs(vec_load(row + first)));
        if (!found) continue;
        const int32_t column = first + __builtin_ctz(found);
        const struct spike spike = {column, row[column]};
        row[column] = 0;
        return spike;
    }
}

/* The units of rows of V, which lose their spikes. */
INLINE struct staged_rows stage_values(unit_finder *find, float *floats, int64_t width, int count,
                                       struct spike spikes[LANES][MOST_SPIKES]) {
    memset(spikes, 0, LANES * sizeof *spikes);
    for (int taken = 0;; taken++) {
        const struct staged_rows rows = find(PV, floats, width, count);
        if (!rows.spiky || taken == MOST_SPIKES) return rows;
        for (uint32_t left = rows.spiky; left; left &= left - 1) {
            const int i = __builtin_ctz(left);
            spikes[i][taken] = take_spike(floats + i * rows.stride, rows.peaks[i]);
        }
    }
}

/* In Q and K, column c shares a lane with column c + this. The row's unit comes after them. */
INLINE int64_t key_steps(int64_t width) {
    return round_up(steps_over(width, 2), PANEL_GRAIN);
}

INLINE void pair_columns(float *packed, int64_t stride, const struct staged_rows *rows) {
    _Static_assert(LANES % (2 * PANEL_GRAIN) == 0, "widening leaves zeros up to twice the steps");
    const int64_t steps = key_steps(rows->width);
    for (int i = 0; i < rows->count; i++, packed += stride) {
        const float *floats = rows->floats + i * rows->stride;
        const vec factor = vec_splat(rows->factors[i]);
        for (int64_t step = 0; step < steps; step += LANES)
            vec_store(packed + step, pair_up(vec_load(floats + step), factor,
                                             vec_load(floats + steps + step), factor));
        packed[steps] = rows->units[i];
    }
}

/* In V, neighbouring keys share a lane. After the columns come their two units, then their spikes.
 */
enum { VALUE_TAIL_LANES = 2 + 2 * MOST_SPIKES * sizeof(struct spike) / sizeof(float) };

INLINE void pair_keys(float *packed, int64_t stride, const struct staged_rows *rows,
                      struct spike spikes[LANES][MOST_SPIKES]) {
    const int64_t columns = round_up(rows->width, PANEL_GRAIN);
    for (int i = 0; i < rows->count; i += 2, packed += stride) {
        const float *even = rows->floats + i * rows->stride, *odd = even + rows->stride;
        const vec even_factor = vec_splat(rows->factors[i]),
                  odd_factor = vec_splat(rows->factors[i + 1]);
        for (int64_t column = 0; column < columns; column += LANES)
            vec_store(packed + column, pair_up(vec_load(even + column), even_factor,
                                               vec_load(odd + column), odd_factor));
        memcpy(packed + columns, rows->units + i, 2 * sizeof(float));
        memcpy(packed + columns + 2, spikes + i, 2 * sizeof *spikes);
    }
}

INLINE void pack_pairs(enum product_kind kind, unit_finder *find, const struct packing *packing) {
    const int64_t width = packing->matrix->width, stride = packing->stride;
    for (int64_t first = 0; first < packing->count; first += LANES) {
        const int count = (int)min64(LANES, packing->count - first);
        widen_rows(packing->staging, padded_stride(width), packing->matrix, packing->rows + first,
                   count);
        struct spike spikes[LANES][MOST_SPIKES];
        const struct staged_rows rows =
            kind == QK ? find(QK, packing->staging, width, count)
                       : stage_values(find, packing->staging, width, count, spikes);
        if (kind == QK)
            pair_columns(packing->packed + first * stride, stride, &rows);
        else
            pair_keys(packing->packed + first / 2 * stride, stride, &rows, spikes);
    }
}

/* ---- Weights. Each takes on its value's unit. Those of the backward pass have signs. ---- */

/* For weights of this sum, none above `most`. It has a finite inverse, and keeps the sum's NaN. */
INLINE vec unit_of_weights(vec most, vec sum) {
    return vec_max(vec_max(most * (1.0F / MOST_WORD), vec_splat(FLT_MIN)),
                   sum * (1.0F / MOST_WEIGHT_SUM));
}

INLINE vec load_size(bool has_sign, const float *address) {
    return has_sign ? vec_abs(vec_load(address)) : vec_load(address);
}

INLINE void find_weight_units(bool have_signs, int vectors, vec units[],
                              const struct panel_product *product) {
    const float *weights = product->panel, *value_units = product->packed + product->count;
    const int64_t stride = product->stride;
    vec sums[PANEL_VECTORS], most[PANEL_VECTORS]; /* the most of four together, which is cheaper */
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = most[v] = vec_zero();
    for (int64_t key = 0; key < product->depth; key += 4, value_units += 2 * stride) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const float *first = weights + key * PANEL_ROWS + v * LANES;
            vec four = load_size(have_signs, first) * value_units[0];
            UNROLLED for (int i = 1; i < 4; i++) four =
                vec_fma(load_size(have_signs, first + i * PANEL_ROWS),
                        vec_splat(value_units[i / 2 * stride + i % 2]), four);
            sums[v] += four;
            most[v] = vec_max(four, most[v]);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) units[v] = unit_of_weights(most[v], sums[v]);
}

/* As pair_up, but quicker without signs. The first then has the bits of 2^23 above it, and the
 * second starts from a number that cancels those. */
INLINE vec pair_weights(bool have_signs, vec first, vec second, vec factor) {
    if (have_signs) return pair_up(first, factor, second, factor);
    const vec_u32 low = (vec_u32)vec_fma(first, factor, vec_splat(0x1p23F));
    const vec_u32 high = (vec_u32)vec_fma(second, factor, vec_splat(0x1p23F + (0x10000 - 0x4b00)));
    return (vec)(low + (high << 16));
}

INLINE void pack_weights(bool have_signs, int vectors, vec units[], float *pairs,
                         const struct panel_product *product) {
    find_weight_units(have_signs, vectors, units, product);
    vec factors[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) factors[v] = 1 / units[v];
    const int64_t stride = product->stride;
    const float *even = product->panel, *end = even + product->depth * PANEL_ROWS,
                *value_units = product->packed + product->count;
    for (; even < end; pairs += PANEL_ROWS, even += 2 * PANEL_ROWS, value_units += stride) {
        const float even_unit = value_units[0], odd_unit = value_units[1];
        UNROLLED for (int v = 0; v < vectors; v++) {
            vec_store(pairs + v * LANES,
                      pair_weights(have_signs, vec_load(even + v * LANES) * even_unit,
                                   vec_load(even + PANEL_ROWS + v * LANES) * odd_unit, factors[v]));
        }
    }
}

/* PV, on weights that are pairs already. */
void multiply_pairs(int vectors, const struct panel_product *product) PER_DOTS(multiply_pairs);

INLINE struct spike spike_of(const struct panel_product *product, int64_t key, int index) {
    const float *tail = product->packed + (key >> 1) * product->stride + product->count + 2;
    struct spike spike;
    memcpy(&spike, (const char *)tail + ((key & 1) * MOST_SPIKES + index) * sizeof spike,
           sizeof spike);
    return spike;
}

INLINE bool has_spikes(const struct panel_product *product) {
    const float *tail = product->packed + product->count + 2;
    uint64_t any = 0;
    for (int64_t key = 0; key < product->depth; key += 2, tail += product->stride) {
        uint64_t spikes[2][MOST_SPIKES]; /* all zeros where there is none */
        memcpy(spikes, tail, sizeof spikes);
        any |= spikes[0][0] | spikes[1][0];
    }
    return any;
}

/* The rest of PV, on weights that are floats. */
void add_spikes(int vectors, const struct panel_product *product) PER_DOTS(add_spikes);

/* The weights of keys 2i and 2i + 1 go to the place of key i: in the panel if it may be
 * overwritten, which spares the cache, or else in the product's spare room. */
INLINE void pack_and_multiply(bool have_signs, bool may_overwrite, int vectors,
                              const struct panel_product *product) {
    const bool adds_spikes = has_spikes(product);
    float *pairs = may_overwrite && !adds_spikes ? product->panel : product->spare;
    vec units[PANEL_VECTORS];
    UNROLLED for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
        if (vectors == constant) pack_weights(have_signs, constant, units, pairs, product);
    }
    struct panel_product on_pairs = *product;
    on_pairs.panel = pairs;
    on_pairs.units = units;
    multiply_pairs(vectors, &on_pairs);
    if (adds_spikes) add_spikes(vectors, product);
}

#endif
