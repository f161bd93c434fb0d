#include "dispatch/plan/sequence_plan.h"

#include <math.h>

#include "dispatch/os/cpu.h"
#include "dispatch/plan/sharing.h"
#include "dispatch/profile/crossovers.h"
#include "kernels/contract/reach.h"

enum {
    MAX_SPLIT_ROWS = 8192, /* parts * rows * KV heads, which bounds the memory for parts */
    ENOUGH_TASKS = 64,
    TASKS_PER_WORKER = 4,
    MEMORY_BOUND_ROWS = 4,      /* fewer rows take no less time */
    ROW_OVERHEAD_KEYS = 16,     /* starting and finishing a row takes as long as this many keys */
    HEAD_OVERHEAD_WORK = 16384, /* the multiply-adds that take as long as setting a KV head up */
    SHORT_HEAD_KEYS = 256,      /* so short that heads stream together in any layout */
    SHORT_JOB_ROWS = 32,     /* of all those heads, so that their scratch fits a ready workspace */
    LEAST_PROVING_ROWS = 32, /* which pay for a pass over K, to bound their scores */
    TINY_CACHE_BYTES = 64 << 10,
    /* Of the cache that a job streams. A short job spends a tenth of its time on starting, and a
     * long one leaves other workers idle at the end. */
    LEAST_JOB_BYTES = 128 << 10,
    MOST_JOB_BYTES = 1 << 20,
    MOST_TOKEN_BYTES = 8 << 10, /* of its K, so that the slices of all its heads stay in L2 */
};

_Static_assert((int)MOST_SHARING_ROWS < (int)LEAST_PROVING_ROWS,
               "a sequence has one verdict on its bias, which could not serve two pieces");

/* Heads share a job up to this many multiply-adds, about a tenth of a millisecond. */
#define SHARED_JOB_WORK 4.2e6

/* Such a call is over before prefetching can pay. */
static bool is_tiny(const struct call *call, int64_t keys) {
    const double key_bytes = (double)(row_bytes(&call->cache.k) + row_bytes(&call->cache.v));
    return keys <= 2 * (int64_t)TILE_STEP &&
           key_bytes * (double)keys * (double)call->args.kv_heads * (double)call->args.batch <=
               TINY_CACHE_BYTES;
}

struct problem lowtri_problem_of(const struct call *call, const struct sequence *sequence) {
    const lowtri_attention *args = &call->args;
    struct problem problem = {
        .query_type = args->q.type,
        .key_type = args->k.type,
        .width = (int32_t)args->width,
        .value_width = (int32_t)args->value_width,
        .kv_heads = args->kv_heads,
        .group = call->query.group,
        .queries = sequence->live_queries,
        .keys = length(sequence->live_keys),
    };
    if (!args->reproducible && args->dropout == 0)
        lowtri_allow_engines(&problem, args->precision, args->v.type, args->out.type);
    if (problem.allows_int16_dot && problem.queries > 0) {
        const struct range middle = {problem.queries / 2, problem.queries / 2 + 1};
        const struct reach columns = columns_within_reach(&call->mask.rules, sequence, middle);
        problem.typical_keys = max64(max64(length(columns.near), length(columns.global)), 1);
    }
    return problem;
}

/* Under `reproducible` even a NaN must reach the same rows as in decode, which proves nothing. */
bool lowtri_may_skip_weightless(const struct call *call, const struct sequence *sequence) {
    return call->args.bias.data && call->args.q.data && !call->args.reproducible &&
           !sequence->is_pool && sequence->live_queries * call->query.group >= LEAST_PROVING_ROWS &&
           length(sequence->live_keys) > TILE_STEP;
}

void lowtri_secure_tiles(const struct request *request, struct method *method) {
    if (method->kernels->without_tiles && !method->algorithm->streams_cache &&
        method->engine >= ENGINE_BF16 && !request->only_counts && !lowtri_request_tiles())
        method->kernels = method->kernels->without_tiles;
}

/* Whatever the algorithm, a tile is then the positions from a multiple of 64 to the next. */
static void make_reproducible(const struct sequence *sequence, struct method *method) {
    const int64_t first = sequence->live_keys.begin;
    const bool has_positions = sequence->key_positions && !is_empty(sequence->live_keys);
    const int64_t position = has_positions ? sequence->key_positions[first] : 0;
    method->is_reproducible = true;
    method->key_tile = TILE_STEP;
    method->tile_origin = -(int32_t)((position - first) & (TILE_STEP - 1));
}

/* What streams one query over a list of its keys, if the call's rules may scatter them. */
static const struct algorithm *list_algorithm(const struct call *call, const struct method *method,
                                              struct problem problem) {
    const bool may_scatter = call->mask.dense_count || call->args.block_mask.data ||
                             call->args.q_segments || call->args.key_indices.data;
    if (!may_scatter || call->args.reproducible || method->computes_hidden ||
        problem.keys <= SHORT_HEAD_KEYS)
        return NULL;
    problem.queries = 1;
    const struct algorithm *fastest = lowtri_fastest_algorithm(method->kernels, &problem);
    return fastest->streams_cache ? fastest : method->kernels->algorithms[ALGORITHM_FEW_ROWS];
}

static void choose_method(const struct request *request, struct sequence_plan *plan) {
    const lowtri_attention *args = &request->call->args;
    const struct problem problem = lowtri_problem_of(request->call, &plan->sequence);
    const struct tiling *forced = request->steering.tiling, *tiling = &plan->tiling;
    plan->tiling = forced               ? *forced
                   : args->reproducible ? lowtri_default_tiling(request->chooser, &problem)
                                        : lowtri_choose_tiling(request->chooser, &problem);

    const struct algorithm *algorithm = algorithm_for(tiling, &problem);
    plan->most_strip_rows = algorithm->query_tile ? algorithm->query_tile : tiling->query_tile;
    plan->method = (struct method){
        .kernels = tiling->kernels,
        .algorithm = algorithm,
        .engine = lowtri_choose_engine(request->chooser, tiling, algorithm, &problem),
        /* The pages of hidden keys may be evicted. */
        .computes_hidden = tiling->computes_hidden && !args->pages.table,
        .key_tile = algorithm->key_tile ? algorithm->key_tile : tiling->key_tile,
        .prefetch =
            tiling->prefetch && !(algorithm->streams_cache && is_tiny(request->call, problem.keys)),
        .variants = tiling->variants,
    };
    lowtri_secure_tiles(request, &plan->method);
    plan->method.skips_weightless = !algorithm->streams_cache && !plan->method.computes_hidden &&
                                    lowtri_may_skip_weightless(request->call, &plan->sequence);
    plan->method.list_algorithm = list_algorithm(request->call, &plan->method, problem);
    if (args->reproducible) make_reproducible(&plan->sequence, &plan->method);
}

/* Of some keys, the most that one query can see. */
static int64_t most_seen_keys(const struct call *call, int64_t keys) {
    const lowtri_indices *indices = &call->args.key_indices;
    if (indices->data) keys = min64(keys, indices->count * indices->block_keys);
    return call->args.most_visible_keys ? min64(keys, call->args.most_visible_keys) : keys;
}

/* Splits the keys that the rows can reach evenly, at whole tiles. The first and last parts also
 * take whatever lies beyond, such as global keys. */
static void split_keys(const struct call *call, struct range reached, struct sequence_plan *plan) {
    const int64_t kv_heads = call->args.kv_heads;
    plan->part_count = 1;
    if (plan->sequence.live_queries > MAX_SPLIT_QUERIES || plan->method.is_reproducible) return;
    const int64_t seen = most_seen_keys(call, length(reached));
    const int64_t usual =
        min64(seen / plan->method.algorithm->least_part_keys, divide_up(ENOUGH_TASKS, kv_heads));
    const int64_t tuned = min64(plan->tiling.key_parts, seen / plan->method.key_tile);
    const int64_t parts = min64(plan->tiling.key_parts ? tuned : usual,
                                min64(MAX_KEY_PARTS, MAX_SPLIT_ROWS / (kv_heads * plan->rows)));
    if (parts <= 1) return;
    plan->first_split = round_down(reached.begin, plan->method.key_tile);
    const int64_t span = reached.end - plan->first_split;
    plan->part_keys = round_up(divide_up(span, parts), plan->method.key_tile);
    plan->part_count = divide_up(span, plan->part_keys);
}

/* In a token-major or paged cache, one head's rows are scattered over many pages of memory. A job
 * that streams neighbouring heads together reads those pages whole. */
static bool gains_from_streaming_together(const struct call *call,
                                          const struct sequence_plan *plan) {
    const lowtri_attention *args = &call->args;
    const int64_t outer_stride =
        max64(args->k.token_stride, args->pages.table ? args->k.batch_stride : 0);
    const bool interleaves = args->k.head_stride > 0 && args->k.head_stride < outer_stride;
    return interleaves && !masks_differ_by_head(&call->mask) &&
           length(plan->sequence.live_keys) > TILE_STEP;
}

/* Each strip packs K and V anew, so strips are cut finer than a tile only for idle workers. */
static int64_t strip_rows(const struct request *request, const struct sequence_plan *plan,
                          int64_t jobs_per_strip, int64_t wanted_tasks) {
    const int64_t strips_to_busy_all = divide_up(request->workers, jobs_per_strip * plan->peers);
    const bool cuts_finer = strips_to_busy_all > divide_up(plan->rows, TILE_STEP);

    const int64_t wanted = plan->job_heads > 1 ? 1 : divide_up(wanted_tasks, jobs_per_strip);
    const int64_t strips = max64(divide_up(plan->rows, plan->most_strip_rows),
                                 cuts_finer ? strips_to_busy_all : wanted);
    const int64_t step = cuts_finer ? plan->method.algorithm->row_step : TILE_STEP;
    return min64(round_up(divide_up(plan->rows, strips), step), plan->most_strip_rows);
}

/* How many parts, of one head or of several, a job that streams should take. */
static int64_t parts_to_stream(const struct request *request, const struct sequence_plan *plan,
                               int64_t reached_keys) {
    const struct call *call = request->call;
    const int64_t part_bytes = (plan->part_count > 1 ? plan->part_keys : reached_keys) *
                               (row_bytes(&call->cache.k) + row_bytes(&call->cache.v));
    const int64_t most = max64(MOST_JOB_BYTES / part_bytes, 1);
    const int64_t worker_parts =
        min64(call->args.kv_heads * plan->part_count * plan->peers / request->workers,
              most * TASKS_PER_WORKER);
    if (request->workers == 1) return most;
    const int64_t jobs = clamp64(worker_parts * part_bytes / LEAST_JOB_BYTES, 1, TASKS_PER_WORKER);
    return clamp64(worker_parts / jobs, 1, most);
}

static bool keeps_workers_even(int64_t jobs, int64_t workers) {
    return jobs >= 2 * workers || jobs % workers == 0;
}

/* Whole tokens are read far faster than parts of them. So heads are shared out among the fewest
 * jobs that leave the workers two each, or the same number. */
static int64_t heads_to_stream_together(const struct request *request,
                                        const struct sequence_plan *plan, int64_t most) {
    const int64_t kv_heads = request->call->args.kv_heads, workers = request->workers;
    for (int64_t heads = most; heads > 1; heads--) {
        const int64_t jobs = divide_up(kv_heads, heads) * plan->part_count * plan->peers;
        if (keeps_workers_even(jobs, workers)) return heads;
    }
    return 1;
}

/* A list that several heads stream together is made and started once. Whether there will be one
 * shows only in the job, so heads share jobs only while those stay many. Every worker still gets
 * some heads, since a mask may hide all but one part. */
static void share_lists(const struct request *request, struct sequence_plan *plan) {
    const int64_t kv_heads = request->call->args.kv_heads, workers = request->workers;
    plan->method.heads_only_share_lists = true;
    plan->most_job_heads = min64(kv_heads, MOST_LISTED_HEADS);
    for (int64_t heads = 2; heads <= plan->most_job_heads; heads++) {
        const int64_t sets = divide_up(kv_heads, heads);
        if (keeps_workers_even(sets * plan->peers, workers) &&
            sets * plan->peers * plan->part_sets >= workers * TASKS_PER_WORKER)
            plan->job_heads = divide_up(kv_heads, sets);
    }
}

/* Jobs as large as the tiling allows, unless that leaves the workers too few tasks. */
static void split_rows(const struct request *request, int64_t reached_keys,
                       struct sequence_plan *plan) {
    const struct call *call = request->call;
    const struct algorithm *algorithm = plan->method.algorithm;
    const int64_t kv_heads = call->args.kv_heads, workers = request->workers;
    const int64_t wanted_tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;
    const int64_t streamed_parts =
        algorithm->streams_cache ? parts_to_stream(request, plan, reached_keys) : 1;
    int64_t most_heads = min64(kv_heads, algorithm->most_heads);
    int64_t heads = kv_heads * plan->part_count * plan->peers;
    bool may_share_lists = false;
    if (plan->tiling.job_heads && !masks_differ_by_head(&call->mask)) {
        most_heads = min64(most_heads, plan->tiling.job_heads);
        heads = heads * TASKS_PER_WORKER / wanted_tasks; /* only an idle worker makes them fewer */
    } else if (!algorithm->streams_cache) {
        most_heads =
            (int64_t)fmin((double)most_heads, SHARED_JOB_WORK * (double)kv_heads / plan->work);
        heads /= wanted_tasks;
    } else if (gains_from_streaming_together(call, plan)) {
        most_heads = clamp64(MOST_TOKEN_BYTES / row_bytes(&call->cache.k), 1, most_heads);
        heads = heads_to_stream_together(request, plan, most_heads);
    } else {
        if (masks_differ_by_head(&call->mask) || reached_keys > SHORT_HEAD_KEYS) most_heads = 1;
        most_heads = min64(most_heads, SHORT_JOB_ROWS / max64(plan->rows, MEMORY_BOUND_ROWS));
        heads = streamed_parts;
        may_share_lists =
            most_heads <= 1 && plan->method.list_algorithm && !masks_differ_by_head(&call->mask);
    }
    plan->most_job_heads = max64(most_heads, 1);
    plan->job_heads =
        divide_up(kv_heads, divide_up(kv_heads, clamp64(heads, 1, plan->most_job_heads)));
    plan->part_sets = divide_up(plan->part_count, max64(streamed_parts / plan->job_heads, 1));
    plan->job_parts = divide_up(plan->part_count, plan->part_sets);
    if (may_share_lists) share_lists(request, plan);

    const int64_t head_sets = divide_up(kv_heads, plan->job_heads);
    plan->strip_rows = strip_rows(request, plan, head_sets * plan->part_sets, wanted_tasks);
    plan->strip_count = divide_up(plan->rows, plan->strip_rows);

    /* A wave runs its longest jobs first, and under a causal rule those take twice the mean. With
     * two jobs for each worker of a cache domain, the short ones even out the ends of the long. */
    const int64_t domains = max64(request->chooser->topology->usable.domain_count, 1);
    const int64_t set_jobs = plan->strip_count * plan->part_sets;
    plan->wave_size =
        min64(divide_up(2 * divide_up(workers, domains), set_jobs), divide_up(head_sets, domains));
    plan->job_count = head_sets * set_jobs;
}

struct sequence_plan lowtri_plan_sequence(const struct request *request,
                                          const struct sequence *sequence, int64_t peers) {
    const struct call *call = request->call;
    const lowtri_attention *args = &call->args;
    struct sequence_plan plan = {.sequence = *sequence, .peers = peers};
    plan.rows = sequence->live_queries * call->query.group;
    choose_method(request, &plan);

    int64_t reached_keys = 0;
    if (plan.rows > 0) {
        const struct range queries = {0, sequence->live_queries};
        const struct reach columns = columns_within_reach(&call->mask.rules, sequence, queries);
        const struct range near = columns.near, global = columns.global;
        const bool mostly_global = length(global) > length(near);
        const struct range reached = plan.method.computes_hidden ? sequence->live_keys
                                     : mostly_global             ? hull(near, global)
                                                                 : near;
        reached_keys = max64(length(reached), 1);
        split_keys(call, reached, &plan);
    }
    const int64_t padded_rows = (sequence->queries - sequence->live_queries) * call->query.group;
    const double pairs = (double)max64(plan.rows, MEMORY_BOUND_ROWS) *
                             (double)(most_seen_keys(call, reached_keys) + ROW_OVERHEAD_KEYS) +
                         (double)padded_rows;
    plan.work = (pairs * (double)(args->width + args->value_width) + HEAD_OVERHEAD_WORK) *
                (double)args->kv_heads;
    if (plan.rows > 0) split_rows(request, reached_keys, &plan);
    plan.task_count = plan.job_count + (padded_rows ? args->kv_heads : 0);
    return plan;
}

/* Within a wave, the last rows come first: under a causal rule they have the most keys. */
struct job_place lowtri_place_job(const struct call *call, const struct sequence_plan *plan,
                                  int64_t job) {
    const int64_t wave_jobs = jobs_per_wave(plan);
    const int64_t first_set = job / wave_jobs * plan->wave_size, within = job % wave_jobs;
    const int64_t sets =
        min64(plan->wave_size, divide_up(call->args.kv_heads, plan->job_heads) - first_set);
    const int64_t turn = within / sets;
    return (struct job_place){
        .kv_head = (first_set + within % sets) * plan->job_heads,
        .strip = plan->strip_count - 1 - turn / plan->part_sets,
        .part = turn % plan->part_sets * plan->job_parts,
    };
}

struct job lowtri_job_at(const struct call *call, const struct sequence_plan *plan,
                         struct job_place place) {
    const struct sequence *sequence = &plan->sequence;
    const int64_t first_row = place.strip * plan->strip_rows, group = call->query.group;
    struct job job = job_in(call, sequence, plan->method);
    job.kv_head = place.kv_head;
    job.head_count = min64(plan->job_heads, call->args.kv_heads - place.kv_head);
    job.rows = (struct range){first_row, min64(first_row + plan->strip_rows, plan->rows)};
    job.keys = sequence->live_keys;
    const int64_t split = plan->first_split + place.part * plan->part_keys;
    if (place.part > 0) job.keys.begin = split;
    job.part_count = min64(plan->job_parts, plan->part_count - place.part);
    job.part_keys = plan->part_keys;
    job.first_cut = split + plan->part_keys;
    if (place.part + job.part_count < plan->part_count)
        job.keys.end = split + job.part_count * plan->part_keys;

    if (!plan->method.computes_hidden) {
        const struct range queries = {first_row / group, divide_up(job.rows.end, group)};
        job.keys = intersection(job.keys, keys_within_reach(&call->mask.rules, sequence, queries));
    }
    if (plan->parts) {
        const int64_t part = place.kv_head * plan->part_count + place.part;
        job.parts = state_at(plan->parts, part * plan->rows + first_row, call->args.value_width);
        job.rows_per_part = plan->rows;
        job.parts_per_head = plan->part_count * plan->rows;
    }
    return job;
}
