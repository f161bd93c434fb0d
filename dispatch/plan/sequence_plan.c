#include "dispatch/plan/sequence_plan.h"

#include "dispatch/api/context_state.h"
#include "dispatch/validate/sequence.h"
#include "kernels/contract/reach.h"

enum {
    MAX_SPLIT_QUERIES = 64, /* with more, the rows alone give enough tasks */
    MAX_PARTS = 32,
    MIN_DECODE_PART = 512, /* keys; each part starts on a cold cache, and has to be merged */
    MIN_PREFILL_PART = 1024,
    MAX_SPLIT_ROWS = 8192, /* parts * rows * KV heads, which bounds the memory for partials */
    ENOUGH_TASKS = 64,
    TASKS_PER_WORKER = 4,
    MEMORY_BOUND_ROWS = 4, /* fewer rows take no less time */
};

static bool allows_int8_dot(const lowtri_attention *args, const struct kernel_set *kernels) {
    return args->precision == LOWTRI_PRECISION_FAST && is_quantised(args->k.type) &&
           kernels->int8_columns && args->width % kernels->int8_columns == 0;
}

static void choose_method(const lowtri_context *context, const struct call *call,
                          struct sequence_plan *plan) {
    const lowtri_attention *args = &call->args;
    const struct problem problem = {
        .query_type = args->q.type,
        .key_type = args->k.type,
        .allows_bf16_dot =
            lowtri_allows_bf16_dot(args->precision, args->q.type, args->k.type, args->v.type),
        .width = (int32_t)args->width,
        .value_width = (int32_t)args->value_width,
        .kv_heads = args->kv_heads,
        .group = call->group,
        .queries = plan->sequence.live_queries,
        .keys = length(plan->sequence.live_keys),
    };
    plan->tiling = lowtri_choose_tiling(context, &problem);
    const bool decodes = lowtri_decodes(plan->tiling.kernels, &problem);
    plan->method = (struct method){
        .decodes = decodes,
        .uses_bf16_dot = !decodes && problem.allows_bf16_dot && plan->tiling.kernels->has_bf16_dot,
        .uses_int8_dot = decodes && allows_int8_dot(args, plan->tiling.kernels),
        /* The pages of hidden keys may be evicted. */
        .computes_hidden = plan->tiling.computes_hidden && !args->pages.table,
        .key_tile = decodes ? DECODE_TILE_KEYS : plan->tiling.key_tile,
        .prefetch = decodes && problem.keys <= plan->tiling.prefetch ? 0 : plan->tiling.prefetch,
    };
}

/* Splits the keys that the rows can reach evenly, at whole tiles. The first and last parts also
 * take whatever lies beyond, such as global keys. */
static void split_keys(const struct call *call, struct range reached, struct sequence_plan *plan) {
    const int64_t kv_heads = call->args.kv_heads;
    plan->part_count = 1;
    if (plan->sequence.live_queries > MAX_SPLIT_QUERIES) return;
    const int64_t least_keys = plan->method.decodes ? MIN_DECODE_PART : MIN_PREFILL_PART;
    const int64_t parts =
        min64(min64(length(reached) / least_keys, MAX_PARTS),
              min64(divide_up(ENOUGH_TASKS, kv_heads), MAX_SPLIT_ROWS / (kv_heads * plan->rows)));
    if (parts <= 1) return;
    plan->first_split = round_down(reached.begin, plan->method.key_tile);
    const int64_t span = reached.end - plan->first_split;
    plan->part_keys = round_up(divide_up(span, parts), plan->method.key_tile);
    plan->part_count = divide_up(span, plan->part_keys);
}

/* In a token-major or paged cache, one head's rows are scattered over many pages of memory.
 * Decoding neighbouring heads together reads those pages whole. */
static int64_t most_job_heads(const struct call *call, const struct sequence_plan *plan) {
    const lowtri_attention *args = &call->args;
    const int64_t outer_stride =
        max64(args->k.token_stride, args->pages.table ? args->k.batch_stride : 0);
    const bool interleaves = args->k.head_stride > 0 && args->k.head_stride < outer_stride;
    const bool masks_differ = args->visible.head_stride || args->blocked.head_stride ||
                              args->bias.head_stride || args->block_mask.head_stride;
    const bool is_long = length(plan->sequence.live_keys) > DECODE_TILE_KEYS;
    return plan->method.decodes && interleaves && !masks_differ && is_long
               ? min64(args->kv_heads, MAX_JOB_HEADS)
               : 1;
}

/* Jobs as large as the tiling allows, unless that leaves the workers too few tasks. */
static void split_rows(const lowtri_context *context, const struct call *call, int64_t workers,
                       struct sequence_plan *plan) {
    const int64_t kv_heads = call->args.kv_heads;
    const int64_t wanted_tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;
    plan->most_job_heads = most_job_heads(call, plan);
    plan->job_heads = clamp64(kv_heads * plan->part_count / wanted_tasks, 1, plan->most_job_heads);
    const int64_t head_sets = divide_up(kv_heads, plan->job_heads);

    const int64_t blocks = max64(divide_up(plan->rows, plan->tiling.query_tile),
                                 divide_up(wanted_tasks, head_sets * plan->part_count));
    const int64_t step = plan->method.decodes ? plan->rows : TILE_STEP;
    plan->block_rows = round_up(divide_up(plan->rows, blocks), step);
    plan->block_count = divide_up(plan->rows, plan->block_rows);

    /* A causal head's longest job is twice its mean, so the last band needs two jobs a worker. */
    const int64_t caches = max64(context->topology.domain_count, 1);
    const int64_t set_jobs = plan->block_count * plan->part_count;
    plan->band_size =
        min64(divide_up(2 * divide_up(workers, caches), set_jobs), divide_up(head_sets, caches));
    plan->job_count = head_sets * set_jobs;
}

struct sequence_plan lowtri_plan_sequence(const lowtri_context *context, const struct call *call,
                                          int64_t index, int64_t workers) {
    const lowtri_attention *args = &call->args;
    struct sequence_plan plan = {.sequence = lowtri_sequence_at(args, index)};
    const struct sequence *sequence = &plan.sequence;
    plan.rows = sequence->live_queries * call->group;
    choose_method(context, call, &plan);

    int64_t reached_keys = 0;
    if (plan.rows > 0) {
        const struct range queries = {0, sequence->live_queries};
        const struct reach reach = reach_of_queries(args, sequence, queries);
        const struct range near = columns_of(sequence, reach.near, sequence->live_keys);
        const struct range global = columns_of(sequence, reach.global, sequence->live_keys);
        const bool mostly_global = length(global) > length(near);
        const struct range reached = plan.method.computes_hidden ? sequence->live_keys
                                     : mostly_global             ? hull(near, global)
                                                                 : near;
        reached_keys = max64(length(reached), 1);
        split_keys(call, reached, &plan);
        split_rows(context, call, workers, &plan);
    }
    const int64_t padded_rows = (sequence->queries - sequence->live_queries) * call->group;
    plan.task_count = plan.job_count + (padded_rows ? args->kv_heads : 0);
    plan.work =
        ((double)max64(plan.rows, MEMORY_BOUND_ROWS) * (double)reached_keys + (double)padded_rows) *
        (double)args->kv_heads * (double)(args->width + args->value_width);
    return plan;
}

/* Within a band, the last rows come first: under a causal rule they have the most keys. */
struct job_place lowtri_place_job(const struct call *call, const struct sequence_plan *plan,
                                  int64_t job) {
    const int64_t band_jobs = plan->band_size * plan->block_count * plan->part_count;
    const int64_t first_set = job / band_jobs * plan->band_size, within = job % band_jobs;
    const int64_t sets =
        min64(plan->band_size, divide_up(call->args.kv_heads, plan->job_heads) - first_set);
    const int64_t turn = within / sets;
    return (struct job_place){
        .kv_head = (first_set + within % sets) * plan->job_heads,
        .block = plan->block_count - 1 - turn / plan->part_count,
        .part = turn % plan->part_count,
    };
}

struct job lowtri_job_at(const struct call *call, const struct sequence_plan *plan,
                         struct job_place place) {
    const struct sequence *sequence = &plan->sequence;
    const int64_t first_row = place.block * plan->block_rows;
    struct job job = {
        .call = call,
        .sequence = sequence,
        .method = plan->method,
        .kv_head = place.kv_head,
        .head_count = min64(plan->job_heads, call->args.kv_heads - place.kv_head),
        .partials_per_head = plan->part_count * plan->rows,
        .rows = {first_row, min64(first_row + plan->block_rows, plan->rows)},
        .keys = sequence->live_keys,
    };
    const int64_t split = plan->first_split + place.part * plan->part_keys;
    if (place.part > 0) job.keys.begin = split;
    if (place.part < plan->part_count - 1) job.keys.end = split + plan->part_keys;

    if (!plan->method.computes_hidden) {
        const struct range queries = {first_row / call->group,
                                      divide_up(job.rows.end, call->group)};
        job.keys = intersection(job.keys, keys_within_reach(&call->args, sequence, queries));
    }
    if (plan->partials) {
        const int64_t part = place.kv_head * plan->part_count + place.part;
        job.partials =
            row_total_at(plan->partials, part * plan->rows + first_row, call->args.value_width);
    }
    return job;
}
