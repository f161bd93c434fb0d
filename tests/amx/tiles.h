/* In place of the kernels' own header of this name, the same operations on a model in C. */
#ifndef LOWTRI_TESTS_AMX_TILES_H
#define LOWTRI_TESTS_AMX_TILES_H

#include "tests/amx/model.h"

#define TILES_CONFIGURE(shapes) model_configure(shapes)
#define TILES_RELEASE() model_release()
#define TILE_ZERO(tile) model_zero(tile)
#define TILE_LOAD(tile, first, stride) model_load(tile, first, stride)
#define TILE_STORE(tile, first, stride) model_store(tile, first, stride)
#define TILE_MULTIPLY(sums, left, right) model_multiply(sums, left, right)

#endif
