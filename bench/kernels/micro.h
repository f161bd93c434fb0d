/* The micro-kernels of a tier, as the suite sees them. micro.c is compiled for each tier. */
#ifndef LOWTRI_BENCH_KERNELS_MICRO_H
#define LOWTRI_BENCH_KERNELS_MICRO_H

#include "kernels/contract/kernel_set.h"

/* Of one iteration. The FLOPs are those of the matrix products. */
struct work {
    double flops, bytes;
};

/* The first call starts the clock, so what comes before it is not timed. */
struct stopwatch;
bool keep_running(struct stopwatch *stopwatch);

enum micro_size { BY_WIDTH = 1, BY_ROWS = 2, BY_REGISTER_TILE = 4 };

struct micro {
    const char *family;
    struct work (*run)(const struct micro *micro, struct stopwatch *stopwatch);
    int sizes; /* the set of those that it takes */

    const struct kernel_set *kernels;
    const char *engine_name; /* or NULL */
    enum engine_id engine;
    const struct decode_engine *stream;
    bool has_type;
    lowtri_type type;

    /* The suite sets these. */
    int width, rows;
    struct variants variants;
};

typedef void micro_lister(const struct kernel_set *kernels, void (*add)(const struct micro *micro));

#endif
