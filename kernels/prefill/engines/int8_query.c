/* Quantising a row of Q for int8_rows.h. */
#include "int8_dot.h"
#include "kernels/formats/blocks.h"
#include "kernels/formats/rounding.h"
#include "kernels/prefill/engines/int8_rows.h"

void quantise_query(float *packed, const float *query, int64_t width) {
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
