#include "dispatch/plan/backward_plan.h"

#include "dispatch/plan/shared_gradients.h"
#include "dispatch/plan/strips.h"

enum {
    ENOUGH_STRIPS = 96, /* none is longer than the call over this, if its rows allow */
    TASKS_PER_WORKER = 4,
    KEY_OVERHEAD_PAIRS = 32,
    KEPT_BYTES = 32 << 20, /* between a strip's two sweeps, unless it would be too short */
    LEAST_KEPT_ROWS = 2 * BAND_ROWS,
    MOST_STRIP_ROWS = 4 * BAND_ROWS,
    STRIP_ELEMENTS = 1 << 16, /* of Q and dO, so that a strip's panels stay in L2 or close to it */
    ESTIMATED_RUNS = 16,
};

/* ---- Planning ---- */

/* Of one KV head. Rows are taken in a few runs, which see how much a causal rule hides. */
static int64_t head_pairs(const struct call *call, const struct sequence *sequence) {
    const int64_t rows = sequence->live_queries * call->query.group;
    const int64_t step = round_up(divide_up(rows, ESTIMATED_RUNS), LEAST_KEPT_ROWS);
    int64_t pairs = (sequence->queries + sequence->keys) * KEY_OVERHEAD_PAIRS;
    for (int64_t row = 0; row < rows; row += step)
        pairs += lowtri_strip_pairs(call, sequence, (struct range){row, min64(row + step, rows)});
    return pairs;
}

/* The heads of a call, as far as its sequences are planned. */
struct heads {
    double pairs; /* of them all */
    bool are_equal;
    int64_t planned;
};

static struct heads survey_heads(const struct call *call) {
    struct heads heads = {.are_equal = true};
    for (int64_t i = 0, last = 0; i < call->args.batch; i++) {
        const struct sequence sequence = lowtri_sequence_at(&call->args, i);
        const int64_t pairs = head_pairs(call, &sequence);
        heads.are_equal &= i == 0 || pairs == last;
        heads.pairs += (double)pairs * (double)call->args.kv_heads;
        last = pairs;
    }
    return heads;
}

/* A whole head needs no slots and no folding. It runs so if it is short, or if the workers each get
 * as many equal ones. */
static int64_t whole_heads(const struct request *request, const struct sequence_plan *plan,
                           const struct heads *heads, int64_t pairs) {
    const struct call *call = request->call;
    const int64_t kv_heads = call->args.kv_heads, workers = request->workers;
    if (workers == 1 || (double)pairs * (double)(workers * TASKS_PER_WORKER) <= heads->pairs ||
        lowtri_strip_at(call, plan, 0).end == plan->rows)
        return kv_heads;
    const int64_t even = heads->are_equal ? round_down(call->args.batch * kv_heads, workers) : 0;
    return clamp64(even - heads->planned, 0, kv_heads);
}

/* The most keys that any run of `strip_rows` rows reaches. Such a run starts at a band. */
static int64_t most_keys_in_reach(const struct call *call, const struct sequence_plan *plan) {
    int64_t most = 0;
    for (int64_t row = 0; row < plan->rows; row += BAND_ROWS) {
        const struct range rows = {row, min64(row + plan->strip_rows, plan->rows)};
        most = max64(most, length(lowtri_keys_of_rows(call, &plan->sequence, rows)));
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

/* Strips decide bits, so they do not follow this machine's caches. Integers take half the room, and
 * longer to pack. */
static int64_t usual_strip_rows(const struct problem *problem) {
    const int64_t rows =
        round_down(STRIP_ELEMENTS / (problem->width + problem->value_width), BAND_ROWS);
    return clamp64(rows, BAND_ROWS, MOST_STRIP_ROWS) * (problem->allows_int16_dot ? 2 : 1);
}

/* Profiles are tuned on forward, so this takes the default kernels. */
static struct sequence_plan plan_sequence(const struct request *request, int64_t index,
                                          const struct heads *heads) {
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
    lowtri_secure_tiles(request, &plan.method);
    plan.rows = folded_rows(&problem);
    plan.strip_rows = usual_strip_rows(&problem);
    shorten_strips_to_fit(call, &plan);
    plan.most_strip_pairs = (int64_t)(heads->pairs / ENOUGH_STRIPS);

    const int64_t pairs = head_pairs(call, &plan.sequence);
    plan.work = 2.5 * (double)pairs * (double)(call->args.width + call->args.value_width) *
                (double)call->args.kv_heads;
    plan.task_count = whole_heads(request, &plan, heads, pairs);
    return plan;
}

/* A whole head keeps its sums in scratch, ahead of the kernel's own. */
static size_t scratch_bytes(const struct request *request, const struct sequence_plan *plan) {
    const struct call *call = request->call;
    struct job largest = job_in(call, &plan->sequence, plan->method);
    largest.rows.end = clamp64(plan->rows, 1, plan->strip_rows);
    if (corrects_rows(&largest)) largest.keys.end = most_keys_in_reach(call, plan);
    struct arena scratch = {0};
    if (plan->task_count) lay_out_key_sums(&call->cache, plan->sequence.keys, &scratch);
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
    struct heads heads = survey_heads(call);
    plan->rounds = lowtri_start_rounds(call, request->workers);
    for (int64_t i = 0; i < plan->sequence_count; i++, heads.planned += call->args.kv_heads) {
        struct sequence_plan next = plan_sequence(request, i, &heads);
        next.first_task = totals.tasks;
        add_to_totals(&totals, &next, scratch_bytes(request, &next));
        totals.work += next.work;
        lowtri_deal_heads(&plan->rounds, call, &next);
        if (plan->sequences) plan->sequences[i] = next;
    }
    plan->whole_heads = totals.tasks;
    totals.tasks += plan->rounds.strip_count;
    lowtri_fill_rounds(&plan->rounds, call, plan->sequences, arena);
    return totals;
}

/* ---- Running ---- */

static void run_head(const lowtri_plan *plan, int64_t task, void *scratch) {
    const struct sequence_plan *owner = lowtri_owner_of(plan, task);
    const int64_t kv_head = task - owner->first_task;
    const struct range keys = {0, owner->sequence.keys};
    struct arena arena = {scratch, 0};
    const struct key_sums sums = lay_out_key_sums(&plan->call.cache, keys.end, &arena);
    clear_key_sums(&sums, &owner->sequence);
    struct range rows = {0};
    do {
        rows = lowtri_strip_at(&plan->call, owner, rows.end);
        lowtri_differentiate_strip(plan, owner, kv_head, rows, &sums, arena.memory + arena.used);
    } while (rows.end < owner->rows);
    const struct job head = lowtri_backward_job(plan, owner, kv_head, rows, keys);
    head.method.kernels->backward->write_key_sums(&head, plan->gradients, &sums, keys);
}

__attribute__((nonnull)) void lowtri_run_head_or_strip(const lowtri_plan *plan, int64_t task,
                                                       void *scratch) {
    if (task < plan->whole_heads)
        run_head(plan, task, scratch);
    else
        lowtri_run_strip(plan, task - plan->whole_heads, scratch);
}
