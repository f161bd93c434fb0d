/* QK on keys in blocks. Their quads are transposed into a panel, so no sum goes across lanes. */
#include "kernels/decode/register_tiles.h"
#include "kernels/few_rows/int8_engine.h"
#include "kernels/prefill/engines/int8_tile.h"

enum { TILE_ROWS = PANEL_SUMS / PANEL_VECTORS };

/* LANES keys, into one vector of a panel. */
INLINE void transpose_blocks(lowtri_type type, float *panel, const char *const *keys,
                             int64_t blocks, struct prefetcher *ahead) {
    for (int64_t byte = 0; byte < blocks * unit_bytes(type); byte += unit_bytes(type)) {
        prefetch_some(ahead);
        UNROLLED for (int first = 0; first < QUANT_BLOCK; first += 2 * LANES) {
            vec_i8 bytes[LANES];
            vec quads[LANES / 2];
            UNROLLED for (int i = 0; i < LANES; i++) bytes[i] =
                load_int8(type, keys[i] + byte, first);
            vec_transpose_quads(quads, bytes);
            UNROLLED for (int i = 0; i < LANES / 2; i++, panel += PANEL_ROWS)
                vec_store(panel, (vec)((vec_u32)quads[i] ^ 0x01010101U * KEY_BIAS));
        }
    }
}

INLINE void score_rows(int rows, int first_row, int vectors, const struct row_product *product,
                       int64_t key) {
    vec sums[TILE_ROWS][PANEL_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = vec_zero();
    }
    const struct int8_operands operands = {
        .has_key_lanes = true,
        .panel = product->panel,
        .packed = product->vectors + first_row * product->stride,
        .stride = product->stride,
        .width = product->cache.width,
        .scale = 1,
    };
    multiply_blocks(sums, rows, vectors, operands);
    float *scores = product->scores + first_row * DECODE_KEY_TILE + key;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            vec_store(scores + row * DECODE_KEY_TILE + v * LANES, sums[row][v]);
    }
}

static void score_panel(int vectors, const struct row_product *product, int64_t key) {
    UNROLLED for (int width = 1; width <= PANEL_VECTORS; width++) {
        if (vectors == width)
            FOR_EACH_ROW_TILE(score_rows, product->row_count, TILE_ROWS, width, product, key)
    }
}

void int8_panel_scores(const struct row_product *product) {
    const struct slice cache = product->cache;
    const int64_t blocks = blocks_in(cache.width);
    struct prefetcher ahead = prefetch_over(product, cache.count / LANES * blocks);
    uint16_t scales[MOST_BLOCKS][MAX_SLICE_KEYS];
    gather_scales(scales, cache);
    for (int64_t key = 0; key < cache.count; key += PANEL_ROWS) {
        const int64_t lanes = min64(PANEL_ROWS, cache.count - key);
        for (int64_t lane = 0; lane < lanes; lane += LANES) {
            float *panel = product->panel + lane;
            SPECIALISE_BY_INT8_TYPE(transpose_blocks, cache.type, panel, cache.rows + key + lane,
                                    blocks, &ahead);
            panel += lanes_before(SCALES_PART, cache.width) * PANEL_ROWS;
            for (int64_t block = 0; block < blocks; block++)
                vec_store(panel + block * PANEL_ROWS,
                          vec_from_f16(vec_load_u16(&scales[block][key + lane])));
        }
        score_panel((int)(lanes / LANES), product, key);
    }
}
