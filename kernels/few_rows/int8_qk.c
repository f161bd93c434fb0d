/* QK on keys in blocks. Their quads are transposed in registers, so no sum goes across lanes. */
#include "int8_dot.h"
#include "kernels/decode/register_tiles.h"
#include "kernels/few_rows/int8_engine.h"
#include "kernels/prefill/engines/int8_rows.h"

enum { TILE_ROWS = PANEL_SUMS / 2 < 8 ? PANEL_SUMS / 2 : 8 };

/* One block of LANES keys, at `byte` of their rows, against that of some queries. Returns the keys'
 * scales. */
INLINE vec sum_block(vec *sums, int rows, lowtri_type type, const char *const *keys, int64_t byte,
                     const float *const *queries, int64_t step) {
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
        UNROLLED for (int i = 0; i < LANES / 2; i++) quads[i] =
            (vec)((vec_u32)quads[i] ^ 0x01010101U * KEY_BIAS);
        UNROLLED for (int row = 0; row < rows; row++) {
            const float *query = queries[row] + step + first / 4;
            KEEP_IN_LOOP(query);
            UNROLLED for (int i = 0; i < LANES / 2; i++) sums[row] =
                vec_dot_query(quads[i], query, i, sums[row]);
        }
    }
    return vec_from_f16(vec_load_u16(scales));
}

INLINE void score_rows(int rows, int first_row, lowtri_type type, const struct row_product *product,
                       struct prefetcher *ahead) {
    const struct slice cache = product->cache;
    const int64_t scales = lanes_before(SCALES_PART, cache.width);
    UNUSED const int64_t starts = lanes_before(STARTS_PART, cache.width);
    const float *queries[TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) queries[row] =
        product->vectors + (first_row + row) * product->stride;
    for (int64_t key = 0; key < cache.count; key += LANES) {
        vec scores[TILE_ROWS], sums[TILE_ROWS];
        UNROLLED for (int row = 0; row < rows; row++) scores[row] = vec_zero();
        for (int64_t block = 0; block < blocks_in(cache.width); block++) {
            KEEP_IN_LOOP(block);
            prefetch_some(ahead, INTO_L2);
            UNROLLED for (int row = 0; row < rows; row++) sums[row] =
                KEY_BIAS ? vec_splat(queries[row][starts + block]) : vec_zero();
            const vec key_scales =
                sum_block(sums, rows, type, cache.rows + key, block * unit_bytes(type), queries,
                          block * BLOCK_STEPS);
            UNROLLED for (int row = 0; row < rows; row++) scores[row] = vec_fma(
                vec_from_i32(sums[row]) * queries[row][scales + block], key_scales, scores[row]);
        }
        UNROLLED for (int row = 0; row < rows; row++)
            vec_store(product->scores + (first_row + row) * DECODE_KEY_TILE + key, scores[row]);
    }
}

INLINE void score_slice(lowtri_type type, const struct row_product *product) {
    const struct slice cache = product->cache;
    struct prefetcher ahead = prefetch_over(product, cache.count / LANES * blocks_in(cache.width) *
                                                         divide_up(product->row_count, TILE_ROWS));
    FOR_EACH_ROW_TILE(score_rows, product->row_count, TILE_ROWS, type, product, &ahead)
}

void int8_row_scores(const struct row_product *product) {
    SPECIALISE_BY_INT8_TYPE(score_slice, product->cache.type, product);
}
