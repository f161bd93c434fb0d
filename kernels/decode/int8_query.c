#include "kernels/decode/int8_query.h"

/* Returns the block's scale, which is NaN if any element is not finite. */
INLINE float quantise_block(char *bytes, const float *floats) {
    const float scale = block_size(floats) / 127, inverse = scale > 0 ? 1 / scale : 0;
    UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) {
        /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
        vec_store_i8(bytes + i, (vec_i32)(vec_load(floats + i) * inverse + 0x1.8p23F));
    }
    return scale;
}

void quantise_query(float *query, int64_t width) {
    for (float *step = query; step < query + width; step += INT8_STEP_COLUMNS) {
        char bytes[INT8_STEP_COLUMNS];
        float scales[INT8_STEP_COLUMNS / 4];
        for (int first = 0; first < INT8_STEP_COLUMNS; first += QUANT_BLOCK) {
            const float scale = quantise_block(bytes + first, step + first);
            for (int i = 0; i < QUANT_BLOCK / 4; i++) scales[first / 4 + i] = scale;
        }
        for (int first = 0; first < INT8_STEP_COLUMNS; first += INT8_COLUMNS) {
            const vec_i32 quads = (vec_i32)vec_load(bytes + first), zero = {0};
            vec_store(step + first + QUERY_BYTES * LANES, (vec)quads);
            vec_store(step + first + QUERY_CORRECTIONS * LANES,
                      (vec)-vec_dot_quads(zero, quads, zero));
            vec_store(step + first + QUERY_SCALES * LANES, vec_load(scales + first / 4));
        }
    }
}
