/* Products of bf16 pairs. Q could not take the scale without a second rounding, so QK applies it.
 */
#include "kernels/prefill/engines/bf16_pairs.h"
#include "kernels/prefill/engines/loops.inc"

/* ---- Packing ---- */

static void arrange_queries(float *lanes, int64_t steps) {
    zip_panel(lanes, steps, 1);
}

static void pack_keys(const struct packing *keys) {
    pack_rows(keys);
    zip_keys(keys, key_lanes(keys->matrix->width));
}

INLINE void pair_rows(lowtri_type type, float *packed, int64_t stride, const char *const *rows,
                      int64_t count, int64_t width) {
    const int vectors = step_vectors(type);
    for (int64_t i = 0; i < count; i += 2) {
        const char *first_row = rows[i], *second_row = rows[i + 1];
        for (int64_t column = 0; column < width; column += vectors * LANES) {
            vec first[BLOCK_VECTORS], second[BLOCK_VECTORS];
            load_vectors(type, first_row, column, vectors, first);
            load_vectors(type, second_row, column, vectors, second);
            UNROLLED for (int v = 0; v < vectors; v++) {
                vec_store(packed + i / 2 * stride + column + v * LANES,
                          vec_pair_up(first[v], second[v]));
            }
        }
    }
}

static void pair_awkward_rows(const struct packing *values) {
    const lowtri_tensor *tensor = &values->matrix->tensor;
    const int64_t width = values->matrix->width;
    for (int64_t i = 0; i < values->count; i += 2) {
        float *first = values->packed + i / 2 * values->stride, *second = values->staging;
        widen_row(first, tensor, values->rows[i], width);
        widen_row(second, tensor, values->rows[i + 1], width);
        for (int64_t column = 0; column < width; column += LANES) {
            vec_store(first + column,
                      vec_pair_up(vec_load(first + column), vec_load(second + column)));
        }
    }
}

static void pack_values(const struct packing *values) {
    const struct matrix *v = values->matrix;
    if (has_contiguous_rows(&v->tensor) && v->width % LANES == 0)
        SPECIALISE_BY_TYPE(pair_rows, v->tensor.type, values->packed, values->stride, values->rows,
                           values->count, v->width);
    else
        pair_awkward_rows(values);
    zip_values(values, 2);
}

/* ---- The products ---- */

INLINE void sum_tile(enum product_kind kind, vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                     const struct panel_product *product, int64_t first) {
#if HAS_MATRIX_DOT
    const int64_t stride = product->stride, steps = steps_over(product->depth, 2);
    if (kind == QK)
        matrix_keys(sums, broadcasts, vectors, matrix_dot_pairs, product->panel,
                    product->packed + first * stride, stride, steps);
    else
        matrix_values(sums, broadcasts, vectors, matrix_dot_pairs, product->panel,
                      product->packed + first, stride, steps);
#else
    multiply_tile(kind, tile_dot_pairs, 2, sums, broadcasts, vectors, product, first);
#endif
    if (kind == PV) return;
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] *= product->scale;
    }
}

static void bf16_scores(int vectors, const struct panel_product *product) {
    run_product(QK, vectors, product);
}

static void bf16_values(int vectors, const struct panel_product *product) {
    run_product(PV, vectors, product);
}

const struct qk_engine bf16_qk = {
    .error.of_terms = BF16_ERROR,
    .row_lanes = key_lanes,
    .query_row_type = LOWTRI_BF16,
    .pack_queries = pack_rows,
    .pack_keys = pack_keys,
    .arrange_queries = arrange_queries,
    .multiply = bf16_scores,
};

const struct pv_engine bf16_pv = {
    .lane_keys = 2,
    .row_lanes = value_lanes,
    .pack_values = pack_values,
    .exponentiate = exponentiate,
    .multiply = bf16_values,
};
