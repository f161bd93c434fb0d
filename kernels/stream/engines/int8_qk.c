/* QK on keys in blocks. Their quads are transposed in registers, so no sum goes across lanes. */
#include "int8_dot.h"
#include "kernels/formats/rounding.h"
#include "kernels/stream/engines/int8.h"
#include "kernels/stream/engines/register_tiles.h"

enum {
    QUAD_VECTORS = 4 / LANE_VALUES,
    BLOCK_STEPS = QUANT_BLOCK / 2, /* the lanes that a block of Q fills */
    ROW_SUMS = 1 + WEIGHT_LIMBS,
    TILE_ROWS = PANEL_SUMS / ROW_SUMS < 8 ? PANEL_SUMS / ROW_SUMS : 8,
};

/* The most that the largest elements of a scaled query and of a key may multiply to. A score's
 * error then stays near 4e-3, and below 1e-2 even if all the key's elements are as large. */
#define MOST_PEAK_PRODUCT 160.0F

/* A rounded query holds its blocks, then their scales, then the largest size that a key may have.
 */
void round_query(float *packed, const float *query, int64_t width) {
    const int64_t blocks = blocks_in(width);
    float scales[MOST_BLOCKS + 1], peak = 0;
    for (int64_t block = 0; block < blocks; block++) {
        const float size = block_size(query + block * QUANT_BLOCK);
        scales[block] = size / MOST_WEIGHT;
        peak = size > peak ? size : peak;
    }
    scales[blocks] = MOST_PEAK_PRODUCT / peak;
    for (int64_t column = 0; column < width; column += LANES) {
        const float scale = scales[column / QUANT_BLOCK];
        vec_store_query(
            packed + column / 2,
            nearest_integers(vec_load(query + column), vec_splat(scale > 0 ? 1 / scale : 0)));
    }
    memcpy(packed + width / 2, scales, (size_t)(blocks + 1) * sizeof *scales);
}

/* One block of LANES keys, at `byte` of their rows, against that of some queries. Returns the keys'
 * scales. */
INLINE vec sum_block(vec sums[][WEIGHT_LIMBS], int rows, lowtri_type type, const char *const *keys,
                     int64_t byte, const float *const *queries, int64_t step) {
    uint16_t scales[LANES];
    UNROLLED for (int first = 0; first < QUANT_BLOCK; first += 2 * LANES) {
        vec_i8 bytes[LANES];
        vec quads[LANES / 2];
        KEEP_IN_LOOP(keys);
        UNROLLED for (int i = 0; i < LANES; i++) {
            const char *block = keys[i] + byte;
            if (first == 0) copy_scale(&scales[i], block);
            bytes[i] = load_int8(type, block, first);
        }
        vec_transpose_quads(quads, bytes);
        UNROLLED for (int quad = 0; quad < LANES / 2; quad++) {
            vec values[QUAD_VECTORS];
            vec_split_quads(values, quads[quad]);
            UNROLLED for (int i = 0; i < 2 * rows; i++) { /* a quad of Q fills two lanes */
                const int row = i % rows, part = i / rows / WEIGHT_LIMBS,
                          limb = i / rows % WEIGHT_LIMBS;
                const float *limbs = queries[row] + step + first / 2 + 2 * quad + part;
                sums[row][limb] = vec_dot_values(values[part], limbs, limb, sums[row][limb]);
            }
        }
    }
    return vec_from_f16(vec_load_u16(scales));
}

/* Of a block's whole numbers, which fill the bytes after its scale. */
INLINE float largest_whole(lowtri_type type) {
    return (float)(1 << ((unit_bytes(type) - SCALE_BYTES) * 8 / QUANT_BLOCK - 1));
}

INLINE void score_rows(int rows, int first_row, lowtri_type type,
                       const struct row_product *product) {
    const struct slice cache = product->cache;
    const int64_t blocks = blocks_in(cache.width), scales = blocks * BLOCK_STEPS;
    const float *queries[TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) queries[row] =
        product->vectors + (first_row + row) * product->stride;
    for (int64_t key = 0; key < cache.count; key += LANES) {
        vec scores[TILE_ROWS], sums[TILE_ROWS][WEIGHT_LIMBS], peaks = vec_zero();
        UNROLLED for (int row = 0; row < rows; row++) scores[row] = vec_zero();
        for (int64_t block = 0; block < blocks; block++) {
            KEEP_IN_LOOP(block);
            catch_up(product->ahead, (int64_t)rows * LANES * QUANT_BLOCK);
            UNROLLED for (int i = 0; i < rows * WEIGHT_LIMBS; i++) sums[i % rows][i / rows] =
                vec_zero();
            const vec key_scales =
                sum_block(sums, rows, type, cache.rows + key, block * unit_bytes(type), queries,
                          block * BLOCK_STEPS);
            peaks = vec_max(vec_abs(key_scales), peaks);
            UNROLLED for (int row = 0; row < rows; row++) scores[row] = vec_fma(
                vec_join_limbs(sums[row]) * queries[row][scales + block], key_scales, scores[row]);
        }
        peaks *= largest_whole(type);
        UNROLLED for (int row = 0; row < rows; row++) /* all ones are NaN */
            vec_store(product->scores + (first_row + row) * DECODE_KEY_TILE + key,
                      (vec)((vec_i32)scores[row] | (peaks > queries[row][scales + blocks])));
    }
}

INLINE void score_slice(lowtri_type type, const struct row_product *product) {
    FOR_EACH_ROW_TILE(score_rows, product, TILE_ROWS, TILE_ROWS, type, product)
}

void int8_row_scores(const struct row_product *product) {
    SPECIALISE_BY_INT8_TYPE(score_slice, product->cache.type, product);
}
