#include "dispatch/plan/plan.h"

#include <math.h>

#include "dispatch/api/context.h"

/* About five microseconds of multiply-adds, which is what waking a thread costs. */
#define MIN_WORKER_WORK 500e3

enum { SCAN_TASK_ENTRIES = 1 << 17 };

/* What the sequences of a call add up to. */
struct totals {
    double work, heaviest;
    int64_t tasks, queries, keys;
    size_t scratch_bytes;
    bool prefills;
    struct tiling tiling; /* of the heaviest */
};

static size_t scratch_bytes(const struct call *call, const struct sequence_plan *plan) {
    const struct job largest = {
        .call = call,
        .method = plan->method,
        .head_count = plan->most_job_heads,
        .rows = {0, clamp64(plan->rows, 1, plan->tiling.query_tile)},
    };
    return plan->tiling.kernels->scratch_bytes(&largest);
}

static void take_partials(const struct call *call, struct sequence_plan *plan,
                          struct arena *arena) {
    if (plan->part_count <= 1) return;
    const int64_t kv_heads = call->args.kv_heads;
    const int64_t counters = kv_heads * divide_up(plan->rows, TILE_STEP); /* for any workers */
    plan->partials = arena_take(arena, (size_t)(kv_heads * plan->part_count * plan->rows) *
                                           row_total_bytes(call->args.value_width));
    plan->finished_parts = arena_take(arena, (size_t)counters * sizeof *plan->finished_parts);
    for (int64_t i = 0; plan->finished_parts && i < counters; i++)
        atomic_init(&plan->finished_parts[i], 0);
}

/* Prefill goes first, and the short tasks of decode then fill the gaps that it leaves. */
static struct totals plan_sequences(const lowtri_context *context, lowtri_plan *plan,
                                    struct arena *arena) {
    const struct call *call = &plan->call;
    plan->sequence_count = call->args.queries ? call->args.batch : 0;
    plan->sequences = arena_take(arena, (size_t)plan->sequence_count * sizeof *plan->sequences);

    struct totals totals = {0};
    for (int64_t i = 0, front = 0, back = plan->sequence_count; i < plan->sequence_count; i++) {
        struct sequence_plan next = lowtri_plan_sequence(context, call, i, plan->workers);
        take_partials(call, &next, arena);
        if (plan->sequences) plan->sequences[next.method.decodes ? --back : front++] = next;

        const size_t bytes = scratch_bytes(call, &next);
        if (bytes > totals.scratch_bytes) totals.scratch_bytes = bytes;
        if (next.work >= totals.heaviest) {
            totals.heaviest = next.work;
            totals.tiling = next.tiling;
        }
        totals.work += next.work;
        totals.tasks += next.task_count;
        totals.queries = max64(totals.queries, next.sequence.live_queries);
        totals.keys = max64(totals.keys, next.sequence.live_keys.end);
        totals.prefills |= !next.method.decodes;
    }
    for (int64_t i = 0; plan->sequences && i < plan->sequence_count; i++) {
        plan->sequences[i].first_task = plan->task_count;
        plan->task_count += plan->sequences[i].task_count;
    }
    return totals;
}

/* Decode reads so little of a mask that a phase of its own would cost more than it saves. */
static void plan_scans(lowtri_plan *plan, const struct totals *totals, struct arena *arena) {
    if (!totals->prefills || !totals->keys) return;
    const lowtri_attention *args = &plan->call.args;
    const int64_t words = divide_up(totals->keys, WORD_KEYS);
    plan->scanned_keys = totals->keys;
    plan->rows_per_scan_task = divide_up(SCAN_TASK_ENTRIES, totals->keys);
    for (int i = 0; i < plan->call.mask_count; i++) {
        struct dense_mask *mask = &plan->call.masks[i];
        struct mask_scan *scan = &plan->scans[i];
        const lowtri_tensor *entries = &mask->entries;
        scan->heads = entries->head_stride ? args->heads : 1;
        scan->queries = entries->token_stride ? totals->queries : 1;
        scan->row_count = (entries->batch_stride ? args->batch : 1) * scan->heads * scan->queries;
        scan->task_count = divide_up(scan->row_count, plan->rows_per_scan_task);
        plan->scan_task_count += scan->task_count;
        mask->summary = (lowtri_tensor){
            .data = arena_take(arena, (size_t)(scan->row_count * words)),
            .batch_stride = entries->batch_stride ? scan->heads * scan->queries * words : 0,
            .head_stride = entries->head_stride ? scan->queries * words : 0,
            .token_stride = entries->token_stride ? words : 0,
            .element_stride = 1,
        };
    }
}

/* Everything but the scratch, which comes last. With an empty arena this only measures. */
static struct totals lay_out(const lowtri_context *context, const struct call *call,
                             int64_t workers, lowtri_plan *plan, struct arena *arena) {
    *plan = (lowtri_plan){
        .call = *call, .kernels = lowtri_context_kernels(context), .workers = workers};
    const struct totals totals = plan_sequences(context, plan, arena);
    plan_scans(plan, &totals, arena);
    plan->scratch_bytes = totals.scratch_bytes;
    return totals;
}

struct plan_needs lowtri_measure_plan(const lowtri_context *context, const struct call *call,
                                      int64_t workers) {
    lowtri_plan plan;
    struct arena arena = {0};
    arena_take(&arena, sizeof plan);
    const struct totals totals = lay_out(context, call, workers, &plan, &arena);
    const double affordable = totals.work / MIN_WORKER_WORK;
    const int64_t useful = affordable < (double)workers ? (int64_t)affordable : workers;
    /* A thread limit is tuned on one sequence, and a batch has work for that many times more. */
    const double pool_threads = totals.tiling.threads * totals.work / fmax(totals.heaviest, 1);
    return (struct plan_needs){
        .shared_bytes = arena.used + CACHE_LINE - 1, /* with room to align the caller's memory */
        .scratch_bytes = totals.scratch_bytes,
        .useful_workers = max64(min64(useful, totals.tasks), 1),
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

lowtri_plan *lowtri_build_plan(const lowtri_context *context, const struct call *call,
                               int64_t workers, void *memory) {
    struct arena arena = {align_to_line(memory), 0};
    lowtri_plan *plan = arena_take(&arena, sizeof *plan);
    lay_out(context, call, workers, plan, &arena);
    plan->scratch = arena_take(&arena, plan->scratch_bytes * (size_t)workers);
    return plan;
}

int64_t lowtri_plan_phases(const lowtri_plan *plan) {
    if (!plan) return 0;
    return plan->scan_task_count ? 2 : 1;
}

int64_t lowtri_plan_tasks(const lowtri_plan *plan, int64_t phase) {
    const int64_t phases = lowtri_plan_phases(plan);
    if (!plan || phase < 0 || phase >= phases) return 0;
    return phase == phases - 1 ? plan->task_count : plan->scan_task_count;
}
