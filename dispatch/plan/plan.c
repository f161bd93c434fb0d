#include "dispatch/plan/plan.h"

#include <math.h>

#include "dispatch/plan/backward_plan.h"
#include "dispatch/plan/run_job.h"
#include "dispatch/plan/shared_gradients.h"
#include "kernels/contract/float_mode.h"

/* About five microseconds of multiply-adds, which is what waking a thread costs. */
#define MIN_WORKER_WORK 500e3

/* ---- Phases ---- */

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

void lowtri_run_task(const lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker) {
    IN_OUR_FLOAT_MODE;
    plan->phases[phase].run(plan, task, plan->scratch + (size_t)worker * plan->scratch_bytes);
}

/* ---- Layout ---- */

/* The first and the last also take whatever lies beyond them. */
static int64_t longest_part(const struct sequence_plan *plan) {
    const struct range live = plan->sequence.live_keys;
    if (plan->part_count == 1) return length(live);
    const int64_t last_cut = plan->first_split + (plan->part_count - 1) * plan->part_keys;
    return max64(plan->part_keys + max64(plan->first_split - live.begin, 0), live.end - last_cut);
}

/* A job's scratch also serves to merge and to blank rows, which a sequence with no job does too. */
static size_t scratch_bytes(const struct call *call, const struct sequence_plan *plan) {
    if (!plan->job_count)
        return (size_t)round_up((int64_t)state_bytes(call->args.value_width), CACHE_LINE);
    struct job largest = job_in(call, &plan->sequence, plan->method);
    largest.head_count = plan->most_job_heads;
    largest.rows.end = clamp64(plan->rows, 1, plan->most_strip_rows);
    if (!plan->method.list_algorithm) return plan->method.algorithm->scratch_bytes(&largest);
    largest.keys.end = longest_part(plan);
    return plan->method.kernels->listing_scratch_bytes(&largest);
}

static void take_parts(const struct call *call, struct sequence_plan *plan, struct arena *arena) {
    if (plan->part_count <= 1) return;
    const int64_t kv_heads = call->args.kv_heads;
    /* Enough for the strips of any number of workers. */
    const int64_t counters = kv_heads * divide_up(plan->rows, plan->method.algorithm->row_step);
    plan->parts = arena_take(arena, (size_t)(kv_heads * plan->part_count * plan->rows) *
                                        state_bytes(call->args.value_width));
    plan->finished_parts = arena_take(arena, (size_t)counters * sizeof *plan->finished_parts);
    for (int64_t i = 0; plan->finished_parts && i < counters; i++)
        atomic_init(&plan->finished_parts[i], 0);
}

/* Sequences that stream their cache go last, so that their short jobs fill the others' gaps. */
static struct totals plan_sequences(const struct request *request, lowtri_plan *plan,
                                    struct arena *arena) {
    const struct call *call = request->call;
    plan->sequence_count = call->args.queries ? call->args.batch : 0;
    plan->sequences = arena_take(arena, (size_t)plan->sequence_count * sizeof *plan->sequences);

    struct totals totals = {0};
    for (int64_t i = 0, front = 0, back = plan->sequence_count; i < plan->sequence_count; i++) {
        struct sequence_plan next = lowtri_plan_sequence(request, i);
        const bool streams = next.method.algorithm->streams_cache;
        take_parts(call, &next, arena);
        if (plan->sequences) plan->sequences[streams ? --back : front++] = next;

        add_to_totals(&totals, &next, scratch_bytes(call, &next));
        totals.work += next.work;
        totals.needs_scans |= !streams;
    }
    for (int64_t i = 0, task = 0; plan->sequences && i < plan->sequence_count; i++) {
        plan->sequences[i].first_task = task;
        task += plan->sequences[i].task_count;
    }
    return totals;
}

/* Everything but the scratch, which comes last. With an empty arena this only measures. */
static struct totals lay_out(const struct request *request, lowtri_plan *plan,
                             struct arena *arena) {
    *plan = (lowtri_plan){.call = *request->call,
                          .kernels = request->chooser->index.user.kernels,
                          .trace = request->steering.trace,
                          .workers = request->workers};
    const struct totals totals =
        (request->gradients ? lowtri_plan_backward : plan_sequences)(request, plan, arena);
    if (totals.needs_scans && totals.keys)
        plan->scans =
            lowtri_plan_scans(&plan->call, plan->kernels, totals.queries, totals.keys, arena);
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

static void add_phase_unless_empty(lowtri_plan *plan, struct phase phase) {
    if (phase.task_count) plan->phases[plan->phase_count++] = phase;
}

static void add_backward_phases(lowtri_plan *plan, int64_t part_count) {
    const int64_t bias_tasks = lowtri_bias_tasks(&plan->call, plan->gradients);
    const int64_t sink_tasks = plan->gradients->sinks ? plan->call.args.heads : 0;
    add_phase_unless_empty(plan, (struct phase){lowtri_differentiate_part, part_count, 1});
    add_phase_unless_empty(plan, (struct phase){lowtri_differentiate_bias, bias_tasks, 1});
    add_phase_unless_empty(plan, (struct phase){lowtri_differentiate_sink, sink_tasks, 1});
}

lowtri_plan *lowtri_build_plan(const struct request *request, void *memory) {
    struct arena arena = {align_to_line(memory), 0};
    lowtri_plan *plan = arena_take(&arena, sizeof *plan);
    const struct totals totals = lay_out(request, plan, &arena);
    plan->scratch = arena_take(&arena, plan->scratch_bytes * (size_t)plan->workers);
    if (plan->trace) plan->trace->tiling = totals.tiling;

    add_phase_unless_empty(plan, (struct phase){scan, plan->scans.task_count, 1});
    if (plan->gradients) {
        add_backward_phases(plan, totals.tasks);
    } else {
        const int64_t wave = plan->sequence_count ? jobs_per_wave(plan->sequences) : 0;
        plan->phases[plan->phase_count++] = (struct phase){attend, totals.tasks, max64(wave, 1)};
    }
    return plan;
}
