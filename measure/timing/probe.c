#include "measure/timing/probe.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/machine/tiers.h"
#include "kernels/contract/arena.h"
#include "measure/timing/probe_loops.h"
#include "measure/timing/rounds.h"

#define DECLARE(name, needs) extern const struct probe_loops lowtri_probes_##name;
FOR_EACH_TIER(DECLARE)

#define ROW(name, needs) &lowtri_probes_##name,
static const struct probe_loops *const built_loops[TIER_COUNT] = {FOR_EACH_TIER(ROW)};

/* The loops for `isa` if the CPU has it, or for its best ISA when `isa` is NULL. */
static const struct probe_loops *usable_loops(const char *isa) {
    const struct kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    for (int i = 0; i < count; i++) {
        if (isa && strcmp(isa, usable[i]->name) != 0) continue;
        for (int j = 0; j < TIER_COUNT; j++)
            if (strcmp(usable[i]->name, built_loops[j]->isa) == 0) return built_loops[j];
    }
    return NULL;
}

static double time_tasks(lowtri_context *context, int threads, void (*run)(void *, int64_t, int),
                         void *work, int64_t count) {
    const struct task_list tasks = {.run = run, .work = work, .count = count, .tasks_per_group = 1};
    const double start = lowtri_now();
    lowtri_pool_run(lowtri_context_pool(context), threads, PLACEMENT_SPREAD, &tasks);
    return lowtri_now() - start;
}

/* Threads work until one deadline, so that fast and slow cores each give what they can. */
struct peak_work {
    double (*loop)(int64_t passes);
    double deadline;
    atomic_int_fast64_t flops;
};

static void run_until_deadline(void *argument, int64_t task, int worker) {
    (void)task, (void)worker;
    enum { PASSES_BETWEEN_CLOCK_READS = 256 }; /* tens of microseconds */
    struct peak_work *work = argument;
    double flops = 0;
    do {
        flops += work->loop(PASSES_BETWEEN_CLOCK_READS);
    } while (lowtri_now() < work->deadline);
    work->flops += (int64_t)flops;
}

static double sample_peak(lowtri_context *context, int threads, double (*loop)(int64_t),
                          double seconds) {
    struct peak_work work = {.loop = loop, .deadline = lowtri_now() + seconds};
    const double elapsed = time_tasks(context, threads, run_until_deadline, &work, threads);
    return (double)work.flops / elapsed;
}

double lowtri_probe_peak(lowtri_context *context, int threads, const char *isa, enum peak peak,
                         double seconds) {
    const struct probe_loops *loops = usable_loops(isa);
    if (!loops || !loops->peak[peak]) return 0;
    /* Wakes the pool, and the upper halves of the vector units. */
    (void)sample_peak(context, threads, loops->peak[peak], seconds / 4);
    return sample_peak(context, threads, loops->peak[peak], seconds * 3 / 4);
}

double lowtri_probe_best_peak(lowtri_context *context, int threads,
                              const struct kernel_set *kernels, bool allows_bf16_dot,
                              double seconds) {
    const double fma = lowtri_probe_peak(context, threads, kernels->name, PEAK_FMA, seconds);
    if (!allows_bf16_dot) return fma;
    return fmax(fma, lowtri_probe_peak(context, threads, kernels->name, PEAK_BF16_DOT, seconds));
}

struct read_work {
    const struct probe_loops *loops;
    const struct span *spans;
    int64_t pieces_per_span;
    int streams;
    atomic_int_fast64_t bytes;
};

static void read_piece(void *argument, int64_t task, int worker) {
    (void)worker;
    enum { UNIT = MAX_STREAMS * STREAM_STEP_BYTES };
    struct read_work *work = argument;
    const struct span span = work->spans[task / work->pieces_per_span];
    const int64_t misaligned = (int64_t)(-(uintptr_t)span.data % CACHE_LINE);
    const int64_t units = (span.bytes - misaligned) / UNIT, piece = task % work->pieces_per_span;
    const int64_t first = units * piece / work->pieces_per_span * UNIT;
    const int64_t end = units * (piece + 1) / work->pieces_per_span * UNIT;
    if (end <= first) return;
    work->loops->read((const char *)span.data + misaligned + first, end - first, work->streams);
    work->bytes += end - first;
}

double lowtri_probe_read(lowtri_context *context, int threads, const struct span *spans,
                         int64_t span_count) {
    enum { PIECES_PER_THREAD = 32 }; /* so that no thread idles for long at the end */
    if (span_count < 1) return 0;
    struct read_work work = {
        .loops = usable_loops(NULL),
        .spans = spans,
        .pieces_per_span = ((int64_t)threads * PIECES_PER_THREAD + span_count - 1) / span_count,
    };
    double fastest = 0;
    for (work.streams = 1; work.streams <= MAX_STREAMS; work.streams *= 2) {
        work.bytes = 0;
        const double elapsed =
            time_tasks(context, threads, read_piece, &work, span_count * work.pieces_per_span);
        fastest = fmax(fastest, (double)work.bytes / elapsed);
    }
    return fastest;
}
