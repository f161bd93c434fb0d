/* The machine's limits, probed on the context's own threads. Each call is one sample: probe between
 * timed runs, and take the median. */
#ifndef LOWTRI_MEASURE_TIMING_PROBE_H
#define LOWTRI_MEASURE_TIMING_PROBE_H

#include "kernels/contract/kernel_set.h"

enum peak {
    PEAK_FMA,      /* f32; for "portable", what the baseline instruction set can do */
    PEAK_BF16_DOT, /* for the tiers that have it */
};

/* FLOP/s of a register tile on operands in L1, over about `seconds`; 0.005 is enough. Zero when the
 * CPU lacks `isa`, or `isa` lacks the instruction. */
double lowtri_probe_peak(lowtri_context *context, int threads, const char *isa, enum peak peak,
                         double seconds);

/* Of the fastest instruction that a call on these kernels may use. */
double lowtri_probe_best_peak(lowtri_context *context, int threads,
                              const struct kernel_set *kernels, bool allows_bf16_dot,
                              double seconds);

struct span {
    const void *data;
    int64_t bytes;
};

/* Bytes a second of the fastest plain read of all the spans. It reads them four times, with 1, 2, 4
 * and 8 interleaved streams a thread. Up to 2 KiB at the end of each is left out. */
double lowtri_probe_read(lowtri_context *context, int threads, const struct span *spans,
                         int64_t span_count);

#endif
