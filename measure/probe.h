/* The machine's limits, probed on the context's own threads. Each call is one sample: probe between
 * timed runs, and take the median. */
#ifndef LOWTRI_MEASURE_PROBE_H
#define LOWTRI_MEASURE_PROBE_H

#include "lowtri.h"

enum peak {
    PEAK_FMA,      /* f32; for "portable", what the baseline instruction set can do */
    PEAK_BF16_DOT, /* "avx512bf16" and "neonbf16" only */
};

/* FLOP/s of register-only arithmetic over about `seconds`; 0.005 is enough. Zero when the CPU lacks
 * `isa`, or `isa` lacks the instruction. */
double lowtri_probe_peak(lowtri_context *context, int threads, const char *isa, enum peak peak,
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
