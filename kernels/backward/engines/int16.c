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

/* Zero for a row that is not finite. */
static void find_unit_in_doubles(struct staged_rows *rows, int index) {
    double size = 0;
    rows->units[index] = 0;
    for (int64_t column = 0; column < rows->width; column++) {
        const double x = rows->floats[index * rows->stride + column];
        if (!isfinite(x)) return;
        size = fmax(size, fabs(x));
    }
    rows->units[index] = (float)fmax(size / MOST_VALUE, FLT_MIN);
    rows->factors[index] = 1 / rows->units[index];
}

static inline struct staged_rows find_all_units(enum product_kind kind, const float *floats,
                                                int64_t width, int count) {
    struct staged_rows rows = find_units(kind, floats, width, count);
    for (int i = 0; i < count; i++)
        if (isnan(rows.units[i])) find_unit_in_doubles(&rows, i);
    return rows;
}

static void pack_addends(const struct packing *keys) {
    pack_pairs(PV, find_all_units, keys);
}

static void pack_vector(struct panel_operand *operand, int first_row, float *floats,
                        int64_t width) {
    struct spike spikes[LANES][MOST_SPIKES];
    const struct staged_rows rows = stage_values(find_all_units, floats, width, LANES, spikes);
    const bool is_second = first_row / LANES % 2;
    vec_store(operand->units + first_row, vec_load(rows.units));
    for (int i = 0; i < LANES; i++, floats += rows.stride) {
        for (int index = 0; index < MOST_SPIKES; index++) {
            operand->spikes[index][first_row + i] = spikes[i][index].value;
            operand->spike_columns[index][first_row + i] = spikes[i][index].column;
        }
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

static void add_keys(int vectors, const struct panel_product *product) {
    pack_and_multiply(true, false, vectors, product);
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

/* Adds what the rows of a share have in one column. */
static void add_column(const struct band_product *product, const struct band_share *share,
                       int32_t column, const float *addends) {
    for (int64_t first = round_down(product->keys.begin, LANES); first < product->keys.end;
         first += LANES) {
        vec parts[LANES] = {0};
        for (int row = 0; row < share->row_count; row += LANES) {
            const float *weights = share->weights + first * PANEL_ROWS + row;
            UNROLLED for (int i = 0; i < LANES; i++) parts[i] =
                vec_fma(vec_load(weights + i * PANEL_ROWS), vec_load(addends + row), parts[i]);
        }
        const vec sums = vec_sums(parts);
        const struct range keys = intersection(product->keys, (struct range){first, first + LANES});
        for (int64_t key = keys.begin; key < keys.end; key++)
            product->sums[key * product->stride + column] += sums[key - first];
    }
}

/* Rows mostly have their spikes in the same few columns. */
static void add_band_spikes(const struct band_product *product, const struct band_share *share,
                            int index) {
    const float *spikes = share->operand->spikes[index];
    const int32_t *columns = share->operand->spike_columns[index];
    uint64_t left = 0;
    for (int row = 0; row < share->row_count; row += LANES)
        left |= (uint64_t)vec_at_most(vec_splat(FLT_MIN), vec_abs(vec_load(spikes + row))) << row;
    while (left) {
        const int32_t column = columns[__builtin_ctzll(left)];
        alignas(CACHE_LINE) float addends[PANEL_ROWS];
        for (int row = 0; row < share->row_count; row += LANES) {
            const vec own = (vec)((vec_i32)vec_load(spikes + row) &
                                  ((vec_i32)vec_load(columns + row) == column));
            vec_store(addends + row, own);
            left &= ~((uint64_t)vec_at_most(vec_splat(FLT_MIN), vec_abs(own)) << row);
        }
        add_column(product, share, column, addends);
    }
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
    for (int i = 0; i < product->panel_count * MOST_SPIKES; i++)
        add_band_spikes(product, &product->panels[i / MOST_SPIKES], i % MOST_SPIKES);
}

const struct backward_engine int16_backward = {
    .pack_vector = pack_vector,
    .pv = &int16_pv,
    .pack_addends = pack_addends,
    .add_keys = add_keys,
    .add_band = int16_band,
};
