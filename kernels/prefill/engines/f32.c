/* Products by f32 FMA, on every tier. */
#include "kernels/formats/convert.h"
#include "kernels/prefill/engines/loops.inc"
#include "kernels/prefill/engines/steps.h"
#include "tile_fma.h"

static int64_t row_lanes(int64_t width) {
    return width;
}

static void pack_rows(const struct packing *packing) {
    widen_rows(packing->packed, packing->stride, packing->matrix, packing->rows, packing->count);
}

INLINE void sum_tile(enum product_kind kind, vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                     const struct panel_product *product, int64_t first) {
    multiply_tile(kind, tile_fma, 1, sums, broadcasts, vectors, product, first);
}

static void f32_scores(int vectors, const struct panel_product *product) {
    run_product(QK, vectors, product);
}

static void f32_values(int vectors, const struct panel_product *product) {
    run_product(PV, vectors, product);
}

static vec exponentiate(float *scores, int64_t keys, vec max) {
    return exponentiate_to_floats(false, scores, keys, max);
}

const struct qk_engine f32_qk = {
    .row_lanes = row_lanes,
    .query_row_type = LOWTRI_F32,
    .scales_queries = true,
    .pack_queries = pack_rows,
    .pack_keys = pack_rows,
    .multiply = f32_scores,
};

const struct pv_engine f32_pv = {
    .lane_keys = 1,
    .row_lanes = row_lanes,
    .pack_values = pack_rows,
    .exponentiate = exponentiate,
    .multiply = f32_values,
};
