/* What one ISA offers. Dispatch, the tests, the tuner and the benchmarks all go through this. */
#ifndef LOWTRI_KERNELS_KERNEL_SET_H
#define LOWTRI_KERNELS_KERNEL_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Raise this when a change to the kernels makes recorded tunings stale. */
#define LOWTRI_KERNEL_REVISION 1

struct block;
struct job;
struct row_total;
struct strided_row;

struct kernel_set {
    const char *name;
    int lanes;         /* floats in a vector */
    int panel_rows;    /* rows that the prefill kernel computes together */
    int decode_rows;   /* the most folded rows for which the decode kernel is used */
    bool has_bf16_dot; /* prefill can multiply in bf16 */
};

#endif
