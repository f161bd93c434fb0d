/* Prefill's QK in int8, for keys in blocks. int8_rows.h has the layout. */
#include "int8_dot.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"
#include "kernels/prefill/engines/int8_rows.h"
#include "kernels/prefill/engines/loops.inc"
#include "kernels/prefill/engines/steps.h"
#include "kernels/prefill/engines/zips.h"

static int64_t row_lanes(int64_t width) {
    return lanes_before(END_OF_PARTS, width);
}

static void pack_queries(const struct packing *queries) {
    const int64_t width = queries->matrix->width, stride = padded_stride(width);
    widen_rows(queries->staging, stride, queries->matrix, queries->rows, queries->count);
    for (int64_t i = 0; i < queries->count; i++)
        quantise_query(queries->packed + i * queries->stride, queries->staging + i * stride, width);
}

static void arrange_queries(float *lanes, int64_t steps) {
    zip_panel(lanes, steps / END_OF_PARTS * BLOCK_STEPS, 1);
}

INLINE void copy_blocks(lowtri_type type, const struct packing *keys) {
    const int64_t width = keys->matrix->width, element_stride = keys->matrix->tensor.element_stride;
    for (int64_t key = 0; key < keys->count; key++) {
        float *packed = keys->packed + key * keys->stride;
        const int64_t step = keys->rows[key] == zero_row ? 0 : element_stride;
        for (int64_t i = 0; i < blocks_in(width); i++) {
            const char *block = keys->rows[key] + i * step;
            UNROLLED for (int first = 0; first < QUANT_BLOCK; first += 2 * LANES) {
                vec_store_u16((char *)packed + i * QUANT_BLOCK + first,
                              (vec_u16)load_int8(type, block, first) ^
                                  (uint16_t)(0x0101 * KEY_BIAS));
            }
            packed[lanes_before(SCALES_PART, width) + i] = load_block_scale(block)[0];
        }
    }
}

static void pack_keys(const struct packing *keys) {
    SPECIALISE_BY_INT8_TYPE(copy_blocks, keys->matrix->tensor.type, keys);
    zip_keys(keys, lanes_before(SCALES_PART, keys->matrix->width));
}

INLINE void sum_block(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                      const struct panel_product *product, const float *keys, int64_t block) {
    const float *starts =
        product->panel + (lanes_before(STARTS_PART, product->depth) + block) * PANEL_ROWS;
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] =
            KEY_BIAS ? vec_load(starts + v * LANES) : vec_zero();
    }
    const float *queries = product->panel + block * BLOCK_STEPS * PANEL_ROWS;
    keys += block * BLOCK_STEPS;
#if HAS_MATRIX_DOT
    matrix_keys(sums, broadcasts, vectors, matrix_dot_quads, queries, keys, product->stride,
                BLOCK_STEPS);
#else
    multiply_keys(sums, broadcasts, vectors, tile_dot_quads, queries, keys, product->stride,
                  BLOCK_STEPS);
#endif
}

INLINE void sum_tile(UNUSED enum product_kind kind, vec sums[][PANEL_VECTORS], int broadcasts,
                     int vectors, const struct panel_product *product, int64_t first) {
    const float *keys = product->packed + first * product->stride;
    int64_t block = 0;
    do {
        vec whole[MAX_BROADCASTS][PANEL_VECTORS];
        sum_block(whole, broadcasts, vectors, product, keys, block);
        const int64_t place = lanes_before(SCALES_PART, product->depth) + block;
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec scales =
                vec_load(product->panel + place * PANEL_ROWS + v * LANES) * product->scale;
            UNROLLED for (int i = 0; i < broadcasts; i++) {
                sums[i][v] = vec_fma(vec_from_i32(whole[i][v]) * scales,
                                     vec_splat(keys[i * product->stride + place]), sums[i][v]);
            }
        }
    } while (++block < blocks_in(product->depth));
}

static void int8_scores(int vectors, const struct panel_product *product) {
    run_product(QK, vectors, product);
}

const struct qk_engine int8_qk = {
    .row_lanes = row_lanes,
    .query_row_type = NO_ROW_TYPE,
    .pack_queries = pack_queries,
    .pack_keys = pack_keys,
    .arrange_queries = arrange_queries,
    .multiply = int8_scores,
};
