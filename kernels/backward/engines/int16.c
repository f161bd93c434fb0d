/* The backward pass in int16 pairs. Addends are packed as prefill's V is, and their weights have a
 * unit for each sum: dQ's for a query and a tile, and dK's and dV's for a key and a band.
 *
 * A sum over rows cannot be done again in f32 for some of them, so every finite row has a unit. */
#include "kernels/backward/engines/band_loops.inc"
#include "kernels/prefill/engines/int16_rows.h"
#include "kernels/prefill/transpose.h"

/* In a band's sums, a row shares a lane with the row that comes a vector later. */
enum { PANEL_PAIRS = PANEL_ROWS / 2, BAND_PAIRS = BAND_ROWS / 2 };

/* ---- Packing ---- */

static void find_unit_in_doubles(enum product_kind kind, struct staged_rows *rows, int index) {
    double size = 0, square = 0;
    for (int64_t column = 0; column < rows->width; column++) {
        const double x = rows->floats[index * rows->stride + column];
        size = fmax(size, fabs(x));
        square += x * x;
    }
    if (!isfinite(square)) {
        rows->units[index] = kind == QK ? NAN : 0;
        return;
    }
    const double unit =
        kind == PV ? size / MOST_VALUE : fmax(sqrt(square) / MOST_NORM, size / MOST_WORD);
    rows->units[index] = (float)fmax(unit, FLT_MIN);
    rows->factors[index] = 1 / rows->units[index];
}

static inline struct staged_rows find_all_units(enum product_kind kind, const float *floats,
                                                int64_t width, int count) {
    struct staged_rows rows = find_units(kind, floats, width, count);
    for (int i = 0; i < count; i++)
        if (isnan(rows.units[i])) find_unit_in_doubles(kind, &rows, i);
    return rows;
}

static void pack_keys(const struct packing *keys) {
    pack_pairs(QK, find_all_units, keys);
}

static void pack_addends(const struct packing *keys) {
    pack_pairs(PV, find_all_units, keys);
}

static void pack_lanes(float *lanes, const float *floats, int64_t width, float *staging) {
    const struct staged_rows rows = find_all_units(QK, floats, width, LANES);
    pair_columns(staging, rows.stride, &rows);
    const char *packed[LANES];
    for (int i = 0; i < LANES; i++) packed[i] = (const char *)(staging + i * rows.stride);
    transpose_in(lanes, packed, key_steps(width) + 1, false, 1);
}

static void pack_vector(struct panel_operand *operand, int first_row, const float *floats,
                        int64_t width, float *staging) {
    pack_lanes(operand->lanes + first_row, floats, width, staging);
    const struct staged_rows rows = find_all_units(PV, floats, width, LANES);
    const bool is_second = first_row / LANES % 2;
    vec_store(operand->units + first_row, vec_load(rows.units));
    for (int i = 0; i < LANES; i++, floats += rows.stride) {
        const vec factor = vec_splat(rows.factors[i]);
        const int pair = first_row / (2 * LANES) * LANES + i;
        for (int64_t column = 0; column < width; column += LANES) {
            float *address = addend_at(operand, PANEL_PAIRS, pair, column);
            const vec_u32 words = nearest_integers(vec_load(floats + column), factor) & 0xffff;
            vec_store(address, (vec)(is_second ? (vec_u32)vec_load(address) | words << 16 : words));
        }
    }
}

/* ---- dQ ---- */

static void add_keys(int vectors, const struct panel_product *product, float *spare) {
    pack_and_multiply(true, vectors, product, spare);
}

/* ---- dK and dV ---- */

/* The units of LANES keys from `first` on. Those outside the product's get any. */
static vec find_key_units(const struct band_product *product, int64_t first) {
    vec sums[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) sums[i] = vec_zero();
    for (int slot = 0; slot < product->panel_count; slot++) {
        const struct band_share *share = &product->panels[slot];
        for (int row = 0; row < share->row_count; row += LANES) {
            const vec units = vec_load(share->operand->units + row);
            const float *weights = share->weights + first * PANEL_ROWS + row;
            UNROLLED for (int i = 0; i < LANES; i++) sums[i] =
                vec_fma(vec_abs(vec_load(weights + i * PANEL_ROWS)), units, sums[i]);
        }
    }
    vec_transpose(sums);
    vec sum = sums[0], most = sums[0]; /* of a lane's rows together, which is cheaper */
    UNROLLED for (int i = 1; i < LANES; i++) {
        sum += sums[i];
        most = vec_max(sums[i], most);
    }
    return unit_of_weights(most, sum);
}

/* Two vectors of a panel's rows from `row` on, of which it may lack the second. */
INLINE void pair_rows(bool has_second, float *pairs, const struct band_share *share, int row,
                      struct range keys, const float *factors) {
    const float *units = share->operand->units + row;
    const vec first_units = vec_load(units), second_units = vec_load(units + LANES);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        const float *weights = share->weights + key * PANEL_ROWS + row;
        const vec second = has_second ? vec_load(weights + LANES) * second_units : vec_zero();
        vec_store(pairs + key * BAND_PAIRS, pair_weights(true, vec_load(weights) * first_units,
                                                         second, vec_splat(factors[key])));
    }
}

INLINE void sum_share(vec sums[][PANEL_VECTORS], int key_count, int vectors,
                      const struct band_share *share, int64_t key, int64_t column) {
    multiply_keys(sums, key_count, vectors, vec_dot_words,
                  share->operand->addends + column * PANEL_PAIRS, share->weights + key * BAND_PAIRS,
                  BAND_PAIRS, share->row_count);
}

INLINE vec add_sum(vec total, vec sum, const float *key_units, int64_t key) {
    return vec_fma(vec_from_i32(sum), vec_splat(key_units[key]), total);
}

/* Its shares count pairs of rows, and their weights are [key][pair of the band]. */
__attribute__((noinline)) static void add_pairs(const struct band_product *product,
                                                const float *key_units) {
    run_band_product(product, key_units);
}

static void int16_band(const struct band_product *product, float *spare) {
    alignas(CACHE_LINE) float units[BACKWARD_KEY_TILE], factors[BACKWARD_KEY_TILE];
    for (int64_t key = round_down(product->keys.begin, LANES); key < product->keys.end;
         key += LANES) {
        const vec unit = find_key_units(product, key);
        vec_store(units + key, unit);
        vec_store(factors + key, 1 / unit);
    }
    struct band_product on_pairs = *product;
    for (int slot = 0; slot < product->panel_count; slot++, spare += PANEL_PAIRS) {
        const struct band_share *share = &product->panels[slot];
        for (int row = 0; row < share->row_count; row += 2 * LANES) {
            if (row + LANES < share->row_count)
                pair_rows(true, spare + row / 2, share, row, product->keys, factors);
            else
                pair_rows(false, spare + row / 2, share, row, product->keys, factors);
        }
        on_pairs.panels[slot].weights = spare;
        on_pairs.panels[slot].row_count = (int)round_up(share->row_count, 2 * LANES) / 2;
    }
    add_pairs(&on_pairs, units);
}

const struct backward_engine int16_backward = {
    .pack_vector = pack_vector,
    .pack_keys = pack_keys,
    .pack_addends = pack_addends,
    .add_keys = add_keys,
    .add_band = int16_band,
};
