/* The probes' inner loops, compiled once for each tier. */
#ifndef LOWTRI_MEASURE_TIMING_PROBE_LOOPS_H
#define LOWTRI_MEASURE_TIMING_PROBE_LOOPS_H

#include <stdint.h>

enum { MAX_STREAMS = 8, STREAM_STEP_BYTES = 256 };

struct probe_loops {
    const char *isa;
    /* By enum peak, or NULL. Each returns the FLOPs that it did. */
    double (*peak[2])(int64_t passes);
    /* Reads `streams` equal parts side by side. `bytes` is a multiple of one step of them all. */
    void (*read)(const char *data, int64_t bytes, int streams);
};

#endif
