/* What configures AMX's tiles, as the CPU reads it. */
#ifndef LOWTRI_KERNELS_SIMD_X86_TILE_SHAPES_H
#define LOWTRI_KERNELS_SIMD_X86_TILE_SHAPES_H

#include <stdint.h>

enum { TILE_COUNT = 8, TILE_ROWS = 16, TILE_LANES = 16 }; /* at most */

struct tile_shapes {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
};

_Static_assert(sizeof(struct tile_shapes) == 64, "the size that LDTILECFG reads");

#endif
