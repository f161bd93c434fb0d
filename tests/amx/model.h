/* AMX's tile instructions in C, after Intel's description. What would fault on the CPU traps. */
#ifndef LOWTRI_TESTS_AMX_MODEL_H
#define LOWTRI_TESTS_AMX_MODEL_H

#include <stdatomic.h>
#include <stdbool.h>

#include "kernels/simd/x86/tile_shapes.h"

void model_configure(const struct tile_shapes *shapes);
void model_release(void);
void model_zero(int tile);
void model_load(int tile, const float *first, int64_t stride);
void model_store(int tile, float *first, int64_t stride);
void model_multiply(int sums, int left, int right);

bool model_is_configured(void); /* on this thread */
extern atomic_llong model_products;

/* Each stands for an engine that disagrees with the CPU on a layout. */
enum planted_fault {
    NO_FAULT,
    SWAPPED_PAIRS, /* of the right operand */
    TRANSPOSED_LEFT,
    ROWS_END_TO_END, /* a load ignores its stride */
    LAST_STEP_MISSING,
    SUMS_NOT_CLEARED,
    FAULT_COUNT,
};
extern enum planted_fault planted_fault;

#endif
