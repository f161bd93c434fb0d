#include "dispatch/plan/plan.h"

#include <math.h>

#include "dispatch/plan/backward_plan.h"
#include "dispatch/plan/forward_plan.h"
#include "dispatch/plan/index_bits.h"
#include "dispatch/plan/shared_gradients.h"
#include "kernels/contract/float_mode.h"

/* About five microseconds of multiply-adds, which is what waking a thread costs. */
#define MIN_WORKER_WORK 500e3

/* Two that read masks, the first of either pass, and the merges or those of the bias and sinks. */
enum { PHASES_BESIDE_ROUNDS = 5 };

/* ---- Phases ---- */

static void set_index_bits(const lowtri_plan *plan, int64_t task, UNUSED void *scratch) {
    lowtri_set_index_bits(&plan->call, task);
}

static void scan(const lowtri_plan *plan, int64_t task, UNUSED void *scratch) {
    lowtri_scan_rows(&plan->call, &plan->scans, task, plan->trace);
}

/* The last sequence that starts at or before `task`, which steps over those with no tasks. */
const struct sequence_plan *lowtri_owner_of(const lowtri_plan *plan, int64_t task) {
    int64_t low = 0, high = plan->sequence_count;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        if (plan->sequences[middle].first_task <= task)
            low = middle;
        else
            high = middle;
    }
    return &plan->sequences[low];
}

static void attend(const lowtri_plan *plan, int64_t task, void *scratch) {
    const struct sequence_plan *owner = lowtri_owner_of(plan, task);
    lowtri_run_sequence_task(&plan->call, owner, task - owner->first_task, scratch, plan->trace);
}

static void merge(const lowtri_plan *plan, int64_t task, void *scratch) {
    lowtri_merge_pieces(&plan->call, plan->kernels, &plan->merges[task], scratch);
}

void lowtri_run_task(const lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker) {
    IN_OUR_FLOAT_MODE;
    const struct phase *own = &plan->phases[phase];
    own->run(plan, own->first_task + task, plan->scratch + (size_t)worker * plan->scratch_bytes);
}

/* ---- Layout ---- */

/* Everything but the scratch, which comes last. With an empty arena this only measures. */
static struct totals lay_out(const struct request *request, lowtri_plan *plan,
                             struct arena *arena) {
    *plan = (lowtri_plan){.call = *request->call,
                          .kernels = request->chooser->index.user.kernels,
                          .trace = request->steering.trace,
                          .workers = request->workers};
    const struct totals totals =
        (request->gradients ? lowtri_plan_backward : lowtri_plan_forward)(request, plan, arena);
    if (totals.needs_scans && totals.keys)
        plan->scans =
            lowtri_plan_scans(&plan->call, plan->kernels, totals.queries, totals.keys, arena);
    plan->index_tasks = lowtri_plan_index_bits(&plan->call, arena);
    const int64_t phases = PHASES_BESIDE_ROUNDS + 2 * plan->rounds.count;
    plan->phases = arena_take(arena, (size_t)phases * sizeof *plan->phases);
    plan->work = totals.work;
    plan->scratch_bytes = totals.scratch_bytes;
    return totals;
}

struct plan_needs lowtri_measure_plan(const struct request *request) {
    lowtri_plan plan;
    struct arena arena = {0};
    arena_take(&arena, sizeof plan);
    const struct totals totals = lay_out(request, &plan, &arena);
    const double affordable = totals.work / MIN_WORKER_WORK;
    const int64_t useful = (int64_t)fmin(affordable, (double)request->workers);
    /* A thread limit is tuned on one sequence, and a batch has work for that many times more. */
    const double pool_threads = totals.tiling.threads * totals.work / fmax(totals.heaviest, 1);
    const int64_t bias_tasks =
        request->gradients ? lowtri_bias_tasks(request->call, request->gradients) : 0;
    return (struct plan_needs){
        .shared_bytes = arena.used + CACHE_LINE - 1, /* with room to align the caller's memory */
        .scratch_bytes = totals.scratch_bytes,
        .useful_workers = max64(min64(useful, totals.tasks + bias_tasks), 1),
        .could_use_more = affordable >= (double)(request->workers + 1),
        .pool_threads = (int64_t)fmin(pool_threads + 0.5, LOWTRI_MAX_THREADS),
        .placement = totals.tiling.placement,
    };
}

size_t lowtri_plan_bytes(const struct plan_needs *needs, int64_t workers) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(needs->scratch_bytes, (size_t)workers, &bytes) ||
        __builtin_add_overflow(bytes, needs->shared_bytes, &bytes))
        return SIZE_MAX;
    return bytes;
}

typedef void task_runner(const lowtri_plan *plan, int64_t task, void *scratch);

static void add_phase_unless_empty(lowtri_plan *plan, task_runner *run, int64_t first,
                                   int64_t end) {
    if (end > first) plan->phases[plan->phase_count++] = (struct phase){run, end - first, 1, first};
}

static void add_backward_phases(lowtri_plan *plan) {
    const struct rounds *rounds = &plan->rounds;
    const int64_t tiles = tasks_per_fold(&plan->call);
    add_phase_unless_empty(plan, lowtri_run_head_or_strip, 0,
                           plan->whole_heads + (rounds->count ? rounds->all->strips.end : 0));
    for (int64_t i = 0; i < rounds->count; i++) {
        const struct round round = rounds->all[i];
        if (i > 0)
            add_phase_unless_empty(plan, lowtri_run_strip, round.strips.begin, round.strips.end);
        add_phase_unless_empty(plan, lowtri_run_fold, round.folds.begin * tiles,
                               round.folds.end * tiles);
    }
    add_phase_unless_empty(plan, lowtri_differentiate_bias, 0,
                           lowtri_bias_tasks(&plan->call, plan->gradients));
    add_phase_unless_empty(plan, lowtri_differentiate_sink, 0,
                           plan->gradients->sinks ? plan->call.args.heads : 0);
}

lowtri_plan *lowtri_build_plan(const struct request *request, void *memory) {
    struct arena arena = {align_to_line(memory), 0};
    lowtri_plan *plan = arena_take(&arena, sizeof *plan);
    const struct totals totals = lay_out(request, plan, &arena);
    plan->scratch = arena_take(&arena, plan->scratch_bytes * (size_t)plan->workers);
    if (plan->trace) plan->trace->tiling = totals.tiling;

    add_phase_unless_empty(plan, scan, 0, plan->scans.task_count);
    add_phase_unless_empty(plan, set_index_bits, 0, plan->index_tasks);
    plan->mask_phases = plan->phase_count;
    if (plan->gradients) {
        add_backward_phases(plan);
    } else {
        const int64_t wave = plan->sequence_count ? jobs_per_wave(plan->sequences) : 0;
        plan->phases[plan->phase_count++] = (struct phase){attend, totals.tasks, max64(wave, 1), 0};
        add_phase_unless_empty(plan, merge, 0, plan->merge_count);
    }
    return plan;
}
