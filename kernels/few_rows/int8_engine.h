/* Integer products on a stream of blocks, for decode and few rows alike. Neither widens the cache.
 */
#ifndef LOWTRI_KERNELS_FEW_ROWS_INT8_ENGINE_H
#define LOWTRI_KERNELS_FEW_ROWS_INT8_ENGINE_H

#include <string.h>

#include "kernels/decode/state.h"

extern const struct decode_engine int8_stream PER_TIER(int8_stream);

/* As panel_scores, once each query has been through quantise_query. */
void int8_panel_scores(const struct row_product *product) PER_TIER(int8_panel_scores);

/* As row_values, for at most MAX_SLICE_KEYS keys. Each weight takes on its block's scale, and is
 * rounded to 16 bits. Returns false, having done nothing, if a scale is not finite. */
bool int8_row_values(const struct row_product *product) PER_TIER(int8_row_values);

/* Copies the f16 scale of each block of a slice, as [block][MAX_SLICE_KEYS]. */
INLINE void gather_scales(uint16_t scales[][MAX_SLICE_KEYS], struct slice cache) {
    const int64_t blocks = units_in(cache.type, cache.width), bytes = unit_bytes(cache.type);
    for (int64_t block = 0; block < blocks; block++) {
        for (int64_t first = 0; first < cache.count; first += 4) {
            UNROLLED for (int i = 0; i < 4; i++) memcpy(
                &scales[block][first + i], cache.rows[first + i] + block * bytes, sizeof **scales);
        }
    }
}

#endif
