/* Prefill's QK in int8. K keeps its own blocks, and Q is quantised in the same ones.
 *
 * A packed row holds the quads of all its blocks, then their scales. One of Q goes on with what
 * each block's sum starts from, to undo KEY_BIAS. */
#include "int8_dot.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"
#include "kernels/formats/rounding.h"
#include "kernels/prefill/engines/loops.inc"
#include "kernels/prefill/engines/steps.h"
#include "kernels/prefill/engines/zips.h"

enum { BLOCK_STEPS = QUANT_BLOCK / 4 };

/* Each is the lanes that one block has in the parts before it. */
enum int8_part { SCALES_PART = BLOCK_STEPS, STARTS_PART, END_OF_PARTS };

INLINE int64_t lanes_before(enum int8_part part, int64_t width) {
    return (int64_t)part * blocks_in(width);
}

/* A block that is not finite gets a scale of NaN. */
static void quantise_query(float *packed, const float *query, int64_t width) {
    const int64_t blocks = blocks_in(width);
    float scales[MOST_BLOCKS];
    int32_t starts[MOST_BLOCKS];
    for (int64_t block = 0; block < blocks; block++)
        scales[block] = block_size(query + block * QUANT_BLOCK) / 127;
    for (int64_t block = 0; block < blocks; block++) {
        const vec factor = vec_splat(scales[block] > 0 ? 1 / scales[block] : 0);
        vec sum = vec_zero();
        UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) {
            const int64_t column = block * QUANT_BLOCK + i;
            const vec_u32 whole = nearest_integers(vec_load(query + column), factor);
            vec_store_i8((char *)packed + column, (vec_i32)whole);
            sum += vec_from_i32((vec)((vec_i32)(whole << 24) >> 24));
        }
        starts[block] = -KEY_BIAS * (int32_t)vec_reduce_sum(sum);
    }
    memcpy(packed + lanes_before(SCALES_PART, width), scales, (size_t)blocks * sizeof *scales);
    memcpy(packed + lanes_before(STARTS_PART, width), starts, (size_t)blocks * sizeof *starts);
}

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
    .error.of_block_peaks = 2.3e-3F, /* Q alone, to a step of 1 / 127 of the peak */
    .row_lanes = row_lanes,
    .query_row_type = NO_ROW_TYPE,
    .pack_queries = pack_queries,
    .pack_keys = pack_keys,
    .arrange_queries = arrange_queries,
    .multiply = int8_scores,
};
