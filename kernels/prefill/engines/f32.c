/* Products by f32 FMA, on every tier. */
#include "kernels/formats/convert.h"
#include "kernels/prefill/engines/loops.h"

static void f32_scores(int vectors, const struct panel_product *product) {
    run_product(QK, tile_fma, false, vectors, product);
}

static void f32_values(int vectors, const struct panel_product *product) {
    run_product(PV, tile_fma, false, vectors, product);
}

static inline vec add_visible(vec weights, vec values, const struct tile *tile, int row,
                              int64_t key, vec sum) {
    return vec_fma(weights, keep_visible_rows(tile, row, key, values, vec_zero()), sum);
}

static void guarded_values(int vectors, const struct panel_product *product,
                           const struct tile *tile, int first_row) {
    run_guarded_values(add_visible, 1, vectors, product, tile, first_row);
}

static vec exponentiate(struct range keys, float *scores, vec max) {
    vec sum = vec_zero();
    for (int64_t key = keys.begin; key < keys.end; key += PANEL_GRAIN) {
        vec weights[PANEL_GRAIN];
        sum += weigh_keys(weights, scores + key * PANEL_ROWS, max);
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++)
            vec_store(scores + (key + i) * PANEL_ROWS, weights[i]);
    }
    return sum;
}

const struct engine f32_engine = {
    .id = ENGINE_F32,
    .lane_elements = 1,
    .row_type = LOWTRI_F32,
    .scales_queries = true,
    .pack_rows = widen_rows,
    .pack_values = widen_rows,
    .scores = f32_scores,
    .values = f32_values,
    .guarded_values = guarded_values,
    .exponentiate = exponentiate,
};
