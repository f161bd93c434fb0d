/* QK in int8, for every algorithm. K keeps its own blocks, and Q is quantised in the same ones,
 * which costs about 5e-3 of a score's spread.
 *
 * A packed row holds the quads of all its blocks, then their scales. One of Q goes on with what
 * each block's sum starts from, to undo KEY_BIAS. */
#ifndef LOWTRI_KERNELS_PREFILL_ENGINES_INT8_TILE_H
#define LOWTRI_KERNELS_PREFILL_ENGINES_INT8_TILE_H

#include "int8_dot.h"
#include "kernels/formats/formats.h"
#include "kernels/prefill/engines/zips.h"
#include "register_tile.h"

enum { BLOCK_STEPS = QUANT_BLOCK / 4 };

INLINE int64_t blocks_in(int64_t width) {
    return units_in(LOWTRI_Q8_0, width);
}

/* Where each part of a packed row starts. */
enum int8_part { SCALES_PART = BLOCK_STEPS, STARTS_PART, END_OF_PARTS };

INLINE int64_t lanes_before(enum int8_part part, int64_t width) {
    return (int64_t)part * blocks_in(width);
}

/* `packed` may be `query` itself. A block that is not finite gets a scale of NaN. */
void quantise_query(float *packed, const float *query, int64_t width) PER_TIER(quantise_query);

/* Packed rows of Q or K lie along a panel's lanes, and those of the other are broadcast. */
struct int8_operands {
    bool has_key_lanes;
    const float *panel, *packed;
    int64_t stride, width;
    float scale;
};

INLINE void sum_block(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                      struct int8_operands in, int64_t block) {
    const int64_t start = lanes_before(STARTS_PART, in.width) + block;
    UNROLLED for (int i = 0; i < broadcasts; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i][v] = KEY_BIAS == 0      ? vec_zero()
                         : in.has_key_lanes ? vec_splat(in.packed[i * in.stride + start])
                                            : vec_load(in.panel + start * PANEL_ROWS + v * LANES);
        }
    }
    const float *panel = in.panel + block * BLOCK_STEPS * PANEL_ROWS,
                *packed = in.packed + block * BLOCK_STEPS;
    if (in.has_key_lanes) {
        multiply_keys(sums, broadcasts, vectors, tile_dot_key_lanes, panel, packed, in.stride,
                      BLOCK_STEPS);
        return;
    }
#if HAS_MATRIX_DOT
    matrix_keys(sums, broadcasts, vectors, matrix_dot_quads, panel, packed, in.stride, BLOCK_STEPS);
#else
    multiply_keys(sums, broadcasts, vectors, tile_dot_query_lanes, panel, packed, in.stride,
                  BLOCK_STEPS);
#endif
}

/* Adds the products over the whole width to `sums`. */
INLINE void multiply_blocks(vec sums[][PANEL_VECTORS], int broadcasts, int vectors,
                            struct int8_operands in) {
    int64_t block = 0;
    do {
        vec whole[MAX_BROADCASTS][PANEL_VECTORS];
        sum_block(whole, broadcasts, vectors, in, block);
        const int64_t place = lanes_before(SCALES_PART, in.width) + block;
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec scales = vec_load(in.panel + place * PANEL_ROWS + v * LANES) * in.scale;
            UNROLLED for (int i = 0; i < broadcasts; i++) {
                sums[i][v] = vec_fma(vec_from_i32(whole[i][v]) * scales,
                                     vec_splat(in.packed[i * in.stride + place]), sums[i][v]);
            }
        }
    } while (++block < blocks_in(in.width));
}

#endif
