/* The backward pass's sums by f32 FMA, on every tier. */
#include "kernels/backward/engines/band_loops.inc"
#include "kernels/formats/convert.h"
#include "register_tile.h"
#include "tile_fma.h"

static void pack_vector(struct panel_operand *operand, int first_row, float *floats,
                        int64_t width) {
    for (int i = 0; i < LANES; i++, floats += padded_stride(width)) {
        for (int64_t column = 0; column < width; column += LANES)
            vec_store(addend_at(operand, PANEL_ROWS, first_row + i, column),
                      zero_unless_finite(vec_load(floats + column)));
    }
}

static void pack_addends(const struct packing *keys) {
    f32_pv.pack_values(keys);
    for (int64_t key = 0; key < keys->count; key++) {
        float *row = keys->packed + key * keys->stride;
        for (int64_t column = 0; column < keys->matrix->width; column += LANES)
            vec_store(row + column, zero_unless_finite(vec_load(row + column)));
    }
}

static void add_keys(int vectors, const struct panel_product *product) {
    f32_pv.multiply(vectors, product);
}

INLINE void sum_share(vec sums[][PANEL_VECTORS], int key_count, int vectors,
                      const struct band_share *share, int64_t key, int64_t column) {
    multiply_keys(sums, key_count, vectors, tile_fma, share->operand->addends + column * PANEL_ROWS,
                  share->weights + key * PANEL_ROWS, PANEL_ROWS, share->row_count);
}

INLINE vec add_sum(vec total, vec sum, UNUSED const float *key_units, UNUSED int64_t key) {
    return total + sum;
}

static void f32_band(const struct band_product *product, UNUSED float *spare) {
    run_band_product(product, NULL);
}

const struct backward_engine f32_backward = {
    .pack_vector = pack_vector,
    .pv = &f32_pv,
    .pack_addends = pack_addends,
    .add_keys = add_keys,
    .add_band = f32_band,
};
