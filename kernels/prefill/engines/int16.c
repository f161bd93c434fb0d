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
    return round_up(width, PANEL_GRAIN) + 2;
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

/* Inlined, it would keep the units in registers that the tile needs. */
__attribute__((noinline)) void multiply_pairs(int vectors, const struct panel_product *product) {
    run_product(PV, vectors, product);
}

static void int16_values(int vectors, const struct panel_product *product) {
    pack_and_multiply(false, vectors, product, product->panel);
}

const struct qk_engine int16_qk = {
    .row_lanes = key_lanes,
    .query_row_type = NO_ROW_TYPE,
    .pack_queries = pack_rows,
    .pack_keys = pack_rows,
    .multiply = int16_scores,
};

const struct pv_engine int16_pv = {
    .lane_keys = 2,
    .row_lanes = value_lanes,
    .has_limits = true,
    .pack_values = pack_values,
    .exponentiate = exponentiate,
    .multiply = int16_values,
};
