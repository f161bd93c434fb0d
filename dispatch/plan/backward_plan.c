#include "dispatch/plan/backward_plan.h"

#include <math.h>

#include "dispatch/plan/shared_gradients.h"
#include "kernels/contract/reach.h"

enum {
    ENOUGH_TASKS = 32,
    LEAST_PART_ROWS = 256,    /* with fewer, adding the parts up costs a tenth of making them */
    MOST_UNGROUPED_PARTS = 8, /* a larger GQA group may have a part for each of its heads */
    ROW_OVERHEAD_KEYS = 32,
    KEPT_BYTES = 32 << 20, /* between a strip's two sweeps, unless it would be too short */
    LEAST_KEPT_ROWS = 2 * BAND_ROWS,
};

static struct range keys_of_rows(const struct call *call, const struct sequence *sequence,
                                 struct range rows) {
    const int64_t group = call->query.group;
    const struct range queries = {rows.begin / group, divide_up(rows.end, group)};
    return keys_within_reach(&call->mask.rules, sequence, queries);
}

/* ---- Planning ---- */

static double work_of(const struct call *call, const struct sequence *sequence) {
    const int64_t rows = sequence->live_queries * call->query.group;
    const int64_t keys = max64(length(keys_of_rows(call, sequence, (struct range){0, rows})), 0);
    const double pairs = (double)rows * (double)(keys + ROW_OVERHEAD_KEYS) +
                         (double)(sequence->queries + sequence->keys) * ROW_OVERHEAD_KEYS;
    return pairs * 2.5 * (double)(call->args.width + call->args.value_width) *
           (double)call->args.kv_heads;
}

/* The most keys that any run of `strip_rows` rows reaches. Such a run starts at a band. */
static int64_t most_keys_in_reach(const struct call *call, const struct sequence_plan *plan) {
    int64_t most = 0;
    for (int64_t row = 0; row < plan->rows; row += BAND_ROWS) {
        const struct range rows = {row, min64(row + plan->strip_rows, plan->rows)};
        most = max64(most, length(keys_of_rows(call, &plan->sequence, rows)));
    }
    return most;
}

static void shorten_strips_to_fit(const struct call *call, struct sequence_plan *plan) {
    const struct job job = job_in(call, &plan->sequence, plan->method);
    if (!corrects_rows(&job)) return;
    const int64_t row_bytes = max64(most_keys_in_reach(call, plan), 1) *
                              kept_floats_per_pair(&job) * (int64_t)sizeof(float);
    plan->strip_rows = min64(max64(round_down(KEPT_BYTES / row_bytes, BAND_ROWS), LEAST_KEPT_ROWS),
                             plan->strip_rows);
}

/* S and dP are then as exact in bf16 products as in f32. */
static bool is_all_bf16(const struct call *call, const struct gradient_view *gradients) {
    return call->args.q.type == LOWTRI_BF16 && call->args.k.type == LOWTRI_BF16 &&
           call->args.v.type == LOWTRI_BF16 && gradients->out.tensor.type == LOWTRI_BF16;
}

/* Profiles are tuned on forward, so this takes the default tiles. A row holds two and a half times
 * as much here. */
static struct sequence_plan plan_sequence(const struct request *request, int64_t index,
                                          double all_work) {
    const struct call *call = request->call;
    struct sequence_plan plan = {.sequence = lowtri_sequence_at(&call->args, index),
                                 .peers = call->args.batch};
    struct problem problem = lowtri_problem_of(call, &plan.sequence);
    problem.allows_int8_dot = false;
    problem.allows_bf16_dot &= !problem.allows_int16_dot && is_all_bf16(call, request->gradients);
    const struct tiling *forced = request->steering.tiling;
    plan.tiling = forced ? *forced : lowtri_default_tiling(request->chooser, &problem);
    /* Scores that round as forward's did agree best with its LSE. */
    const struct algorithm *forward = algorithm_for(&plan.tiling, &problem);
    plan.method = (struct method){
        .kernels = plan.tiling.kernels,
        .algorithm = plan.tiling.kernels->algorithms[ALGORITHM_PREFILL],
        .engine = lowtri_choose_engine(request->chooser, &plan.tiling, forward, &problem),
        .skips_weightless = lowtri_may_skip_weightless(call, &plan.sequence),
        .key_tile = BACKWARD_KEY_TILE,
    };
    plan.rows = folded_rows(&problem);
    plan.strip_rows = round_up(plan.tiling.query_tile / 2, BAND_ROWS);
    shorten_strips_to_fit(call, &plan);
    plan.work = work_of(call, &plan.sequence);

    const double share = ENOUGH_TASKS * plan.work / fmax(all_work, 1) / (double)call->args.kv_heads;
    const int64_t most =
        min64(max64(call->query.group, MOST_UNGROUPED_PARTS), plan.rows / LEAST_PART_ROWS);
    plan.part_count = max64(min64((int64_t)ceil(share), most), 1);
    plan.task_count = call->args.kv_heads * plan.part_count;
    return plan;
}

/* A head of one part keeps its sums in scratch, ahead of the kernel's own. */
static size_t take_sums(const struct request *request, struct sequence_plan *plan,
                        struct arena *arena) {
    const struct call *call = request->call;
    struct job largest = job_in(call, &plan->sequence, plan->method);
    largest.rows.end = clamp64(plan->rows, 1, plan->strip_rows);
    if (corrects_rows(&largest)) largest.keys.end = most_keys_in_reach(call, plan);
    struct arena scratch = {0};
    if (plan->part_count == 1) {
        lay_out_key_sums(&largest, &scratch);
    } else {
        const int64_t kv_heads = call->args.kv_heads, count = kv_heads * plan->part_count;
        plan->finished_parts = arena_take(arena, (size_t)kv_heads * sizeof *plan->finished_parts);
        plan->key_sums = arena_take(arena, (size_t)count * sizeof *plan->key_sums);
        for (int64_t i = 0; i < count; i++) {
            const struct key_sums sums = lay_out_key_sums(&largest, arena);
            if (!plan->key_sums) continue;
            plan->key_sums[i] = sums;
            atomic_init(&plan->finished_parts[i / plan->part_count], 0);
        }
    }
    const struct backward_kernels *kernels = plan->method.kernels->backward;
    const size_t bytes = scratch.used + kernels->scratch_bytes(&largest);
    if (!request->gradients->bias.data) return bytes;
    largest.rows.end = clamp64(plan->rows, 1, BIAS_ROWS);
    largest.keys.end = 0; /* it keeps nothing */
    const size_t for_bias =
        lowtri_bias_scratch_bytes(call, request->gradients) + kernels->scratch_bytes(&largest);
    return bytes > for_bias ? bytes : for_bias;
}

struct totals lowtri_plan_backward(const struct request *request, lowtri_plan *plan,
                                   struct arena *arena) {
    const struct call *call = request->call;
    struct gradient_view *gradients = arena_take(arena, sizeof *gradients);
    struct gradient_view view = *request->gradients;
    const struct extents rows = lowtri_query_extents(&call->args);
    if (view.bias.data || view.sinks)
        view.statistics = arena_take(arena, (size_t)(rows.batch * rows.heads * rows.tokens) *
                                                sizeof *view.statistics);
    if (gradients) *gradients = view;
    plan->gradients = gradients;
    plan->sequence_count = call->args.batch;
    plan->sequences = arena_take(arena, (size_t)plan->sequence_count * sizeof *plan->sequences);

    struct totals totals = {.needs_scans = true,
                            .scratch_bytes = lowtri_bias_scratch_bytes(call, request->gradients)};
    for (int64_t i = 0; i < plan->sequence_count; i++) {
        const struct sequence sequence = lowtri_sequence_at(&call->args, i);
        totals.work += work_of(call, &sequence);
    }
    for (int64_t i = 0; i < plan->sequence_count; i++) {
        struct sequence_plan next = plan_sequence(request, i, totals.work);
        next.first_task = totals.tasks;
        add_to_totals(&totals, &next, take_sums(request, &next, arena));
        if (plan->sequences) plan->sequences[i] = next;
    }
    return totals;
}

/* ---- Running ---- */

struct job lowtri_backward_job(const lowtri_plan *plan, const struct sequence_plan *owner,
                               int64_t kv_head, struct range rows, struct range keys) {
    struct job job = job_in(&plan->call, &owner->sequence, owner->method);
    job.kv_head = kv_head;
    job.rows = rows;
    job.keys = intersection(keys, keys_of_rows(&plan->call, &owner->sequence, rows));
    job.trace = plan->trace ? &plan->trace->kernels : NULL;
    return job;
}

static int64_t cost_of_band(const struct call *call, const struct sequence_plan *plan,
                            int64_t first_row) {
    const struct range rows = {first_row, min64(first_row + BAND_ROWS, plan->rows)};
    return max64(length(keys_of_rows(call, &plan->sequence, rows)), 0) + ROW_OVERHEAD_KEYS;
}

/* Whole bands, which reach about as many keys in each part. */
static struct range rows_of_part(const struct call *call, const struct sequence_plan *plan,
                                 int64_t part) {
    if (plan->part_count == 1) return (struct range){0, plan->rows};
    int64_t total = 0, before = 0;
    for (int64_t row = 0; row < plan->rows; row += BAND_ROWS)
        total += cost_of_band(call, plan, row);
    struct range rows = {0};
    for (int64_t row = 0; row < plan->rows; row += BAND_ROWS) {
        if (before / divide_up(total, plan->part_count) == part)
            rows = hull(rows, (struct range){row, min64(row + BAND_ROWS, plan->rows)});
        before += cost_of_band(call, plan, row);
    }
    return rows;
}

static void blank_padded_rows(const struct job *head, const struct matrix *gradients) {
    static const alignas(CACHE_LINE) float zeros[LOWTRI_MAX_WIDTH];
    const struct sequence *sequence = head->sequence;
    const int64_t group = head->query->group;
    for (int64_t row = sequence->live_queries * group; row < sequence->queries * group; row++) {
        char *address =
            row_address(&gradients->tensor, sequence->index, head->kv_head * group + row % group,
                        sequence->first_query + row / group);
        head->method.kernels->narrow_row(address, &gradients->tensor, zeros, gradients->width);
    }
}

__attribute__((nonnull)) void lowtri_differentiate_part(const lowtri_plan *plan, int64_t task,
                                                        void *scratch) {
    const struct sequence_plan *owner = lowtri_owner_of(plan, task);
    const struct backward_kernels *kernels = owner->method.kernels->backward;
    const int64_t index = task - owner->first_task, part_count = owner->part_count;
    const int64_t kv_head = index / part_count, part = index % part_count;
    const struct range rows = rows_of_part(&plan->call, owner, part);
    const struct range keys = owner->sequence.live_keys;
    const struct job head = lowtri_backward_job(plan, owner, kv_head, rows, keys);

    struct arena arena = {scratch, 0};
    const struct key_sums sums =
        part_count == 1 ? lay_out_key_sums(&head, &arena) : owner->key_sums[index];
    memset(sums.is_touched, 0, (size_t)divide_up(owner->sequence.keys, BACKWARD_KEY_TILE));
    for (int64_t first = rows.begin; first < rows.end; first += owner->strip_rows) {
        const struct range strip = {first, min64(first + owner->strip_rows, rows.end)};
        const struct job job = lowtri_backward_job(plan, owner, kv_head, strip, keys);
        kernels->differentiate(&job, plan->gradients, &sums, arena.memory + arena.used);
    }
    if (part == 0 && plan->gradients->q.tensor.data) blank_padded_rows(&head, &plan->gradients->q);

    if (part_count == 1)
        kernels->write_key_sums(&head, plan->gradients, &sums, 1);
    else if (is_last_to_finish(&owner->finished_parts[kv_head], part_count))
        kernels->write_key_sums(&head, plan->gradients, &owner->key_sums[index - part], part_count);
}
