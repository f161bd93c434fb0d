/* What the benchmarks share: contexts, the levels of memory, the clock and the counters. */
#pragma once

#include <benchmark/benchmark.h>

#include "measure/command/library.h"

extern "C" {
#include "bench/kernels/micro.h"
}

/* Made when it is first asked for. NULL gives that of the default tier. */
lowtri_context *context_of(const kernel_set *kernels);

/* Where a benchmark finds its data. */
struct Level {
    const char *name;
    int64_t bytes; /* that keep the data there; zero if the topology does not have the level */
    int threads;
};

struct Levels {
    Level l1, l3, memory;
};

const Levels &levels();

struct stopwatch {
    benchmark::State &state;
    const Level &level;
    double start = 0, seconds = 0;
};

/* The limit is the tier's peak or the level's bandwidth, whichever the work comes nearer to. */
void set_counters(const stopwatch &watch, work each, const kernel_set *kernels, engine_id engine);

/* Registering allocates no data and probes nothing. */
void register_micros(const kernel_set *kernels);
void register_calls(const kernel_set *kernels);
