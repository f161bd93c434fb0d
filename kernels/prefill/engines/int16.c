/* Products of int16 pairs, which are as accurate as f16 inputs. */
#include "kernels/prefill/engines/int16_rows.h"
#include "kernels/prefill/engines/loops.inc"

/* ---- Packing ---- */

static int64_t key_lanes(int64_t width) {
    return key_steps(width) + 1;
}

static void pack_rows(const struct packing *packing) {
    pack_pairs(QK, find_units, packing);
}

static int64_t value_lanes(int64_t width) {
    return round_up(width, PANEL_GRAIN) + VALUE_TAIL_LANES;
}

static void pack_values(const struct packing *packing) {
    pack_pairs(PV, find_units, packing);
}

static vec exponentiate(float *scores, int64_t keys, vec max) {
    return exponentiate_to_floats(true, scores, keys, max);
}

/* ---- The products ---- */

INLINE void sum_tile(enum product_kind kind, vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                     const struct panel_product *product, int64_t first) {
    multiply_tile(kind, vec_dot_words, 2, sums, broadcasts, vectors, product, first);
    const int64_t steps = key_steps(product->depth);
    vec row_units[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        row_units[v] =
            kind == PV ? product->units[v]
                       : vec_load(product->panel + steps * PANEL_ROWS + v * LANES) * product->scale;
    }
    const float *key_unit = product->packed + first * product->stride + steps;
    UNROLLED for (int i = 0; i < broadcasts; i++, key_unit += product->stride) {
        /* The units meet first, since a sum times a large one alone could overflow. */
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] =
            vec_from_i32(sums[i][v]) * (kind == QK ? row_units[v] * *key_unit : row_units[v]);
    }
}

static void int16_scores(int vectors, const struct panel_product *product) {
    run_product(QK, vectors, product);
}

/* The scaled terms have no greater norm than the key, so their squares add up within an int32. */
static vec sum_terms(const float *lanes, const float *key, int64_t width) {
    const int64_t steps = key_steps(width);
    vec sums[PANEL_GRAIN] = {0};
    for (int64_t step = 0; step < steps; step += PANEL_GRAIN) {
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) {
            const vec terms = vec_scaled_word_products(vec_load(lanes + (step + i) * PANEL_ROWS),
                                                       vec_splat(key[step + i]));
            sums[i] = vec_dot_words(terms, terms, sums[i]);
        }
    }
    const vec unit = vec_load(lanes + steps * PANEL_ROWS) * (key[steps] * 0x1p15F);
    const vec_i32 sum =
        ((vec_i32)sums[0] + (vec_i32)sums[1]) + ((vec_i32)sums[2] + (vec_i32)sums[3]);
    return vec_from_i32((vec)sum) * unit * unit;
}

/* Inlined, it would keep the units in registers that the tile needs. */
__attribute__((noinline)) void multiply_pairs(int vectors, const struct panel_product *product) {
    run_product(PV, vectors, product);
}

void add_spikes(int vectors, const struct panel_product *product) {
    for (int64_t key = 0; key < product->depth; key++) {
        const float *weights = product->panel + key * PANEL_ROWS;
        for (int index = 0; index < MOST_SPIKES; index++) {
            const struct spike spike = spike_of(product, key, index);
            if (spike.value == 0) break;
            float *results = product->results + spike.column * PANEL_ROWS;
            for (int row = 0; row < vectors * LANES; row += LANES)
                vec_store(results + row, vec_fma(vec_load(weights + row), vec_splat(spike.value),
                                                 vec_load(results + row)));
        }
    }
}

static void int16_values(int vectors, const struct panel_product *product) {
    pack_and_multiply(false, true, vectors, product);
}

const struct qk_engine int16_qk = {
    .error.of_norms =
        1e-5F, /* both rows, each to a step of 1 / 46000 of its norm or a little more */
    .row_lanes = key_lanes,
    .query_row_type = NO_ROW_TYPE,
    .pack_queries = pack_rows,
    .pack_keys = pack_rows,
    .multiply = int16_scores,
    .units_in_norm = MOST_NORM,
    .sum_terms = sum_terms,
};

const struct pv_engine int16_pv = {
    .lane_keys = 2,
    .row_lanes = value_lanes,
    .has_limits = true,
    .pack_values = pack_values,
    .exponentiate = exponentiate,
    .multiply = int16_values,
};
