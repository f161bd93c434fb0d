#include "dispatch/plan/forward_plan.h"

#include "dispatch/plan/sharing.h"
#include "kernels/contract/reach.h"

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
    if (plan->part_count <= 1 && !plan->is_piece) return;
    const int64_t kv_heads = call->args.kv_heads;
    /* Enough for the strips of any number of workers. */
    const int64_t counters = kv_heads * divide_up(plan->rows, plan->method.algorithm->row_step);
    plan->parts = arena_take(arena, (size_t)(kv_heads * plan->part_count * plan->rows) *
                                        state_bytes(call->args.value_width));
    plan->finished_parts = arena_take(arena, (size_t)counters * sizeof *plan->finished_parts);
    for (int64_t i = 0; plan->finished_parts && i < counters; i++)
        atomic_init(&plan->finished_parts[i], 0);
}

struct layout {
    const struct request *request;
    lowtri_plan *plan;
    struct arena *arena;
    struct totals totals;
    int64_t front, back; /* the free entries of the plan's sequences */
};

/* Sequences that stream their cache go last, so that their short jobs fill the others' gaps. */
static struct part_list add_sequence(struct layout *layout, const struct sequence *sequence,
                                     int64_t peers, bool is_piece) {
    const struct call *call = layout->request->call;
    const struct request *request = layout->request;
    struct measured_sequence unkept, *known = &unkept;
    if (request->first && sequence->index == 0 && !is_piece) known = request->first;
    if (known == &unkept || known->workers != request->workers) {
        known->workers = request->workers;
        known->plan = lowtri_plan_sequence(request, sequence, peers);
        known->scratch_bytes = scratch_bytes(call, &known->plan);
    }
    struct sequence_plan next = known->plan;
    next.is_piece = is_piece;
    take_parts(call, &next, layout->arena);
    const bool streams = next.method.algorithm->streams_cache;
    const int64_t entry = streams ? --layout->back : layout->front++;
    if (layout->plan->sequences) layout->plan->sequences[entry] = next;

    add_to_totals(&layout->totals, &next, known->scratch_bytes);
    layout->totals.work += next.work;
    layout->totals.needs_scans |= !streams && !sequence->is_pool;
    return parts_of(&next);
}

/* The queries of all the sharers, one sequence after another. */
static struct sequence pool_of(const struct call *call, const struct sharers *sharers,
                               struct arena *arena) {
    struct sequence pool = lowtri_sequence_at(&call->args, sharers->members[0]);
    pool.is_pool = true;
    pool.live_keys = sharers->keys;
    pool.queries = 0;
    for (int64_t i = 0; i < sharers->count; i++)
        pool.queries += lowtri_sequence_at(&call->args, sharers->members[i]).live_queries;
    pool.live_queries = pool.queries;

    struct query_place *places = arena_take(arena, (size_t)pool.queries * sizeof *places);
    pool.pooled_queries = places;
    for (int64_t i = 0; places && i < sharers->count; i++) {
        const struct sequence member = lowtri_sequence_at(&call->args, sharers->members[i]);
        for (int64_t query = 0; query < member.live_queries; query++, places++) {
            *places = place_of(&member, query);
            places->position = query_position(&member, query);
        }
    }
    return pool;
}

static struct part_list add_own_keys(struct layout *layout, struct sequence sequence,
                                     struct range keys) {
    const struct call *call = layout->request->call;
    sequence.live_keys = intersection(sequence.live_keys, keys);
    sequence.queries = sequence.live_queries; /* its merge blanks the others */
    const struct range queries = {0, sequence.queries};
    if (is_empty(keys_within_reach(&call->mask.rules, &sequence, queries)))
        return (struct part_list){0};
    return add_sequence(layout, &sequence, call->args.batch, true);
}

static void add_sharers(struct layout *layout, const struct sharers *sharers) {
    const struct call *call = layout->request->call;
    lowtri_plan *plan = layout->plan;
    const struct sequence pool = pool_of(call, sharers, layout->arena);
    struct part_list shared = add_sequence(layout, &pool, call->args.batch / sharers->count, true);
    for (int64_t i = 0; i < sharers->count; i++, plan->merge_count++) {
        const struct sequence member = lowtri_sequence_at(&call->args, sharers->members[i]);
        struct late_merge merge = {.sequence = member.index, .pieces[1] = shared};
        merge.pieces[0] = add_own_keys(layout, member, (struct range){0, sharers->keys.begin});
        merge.pieces[2] =
            add_own_keys(layout, member, (struct range){sharers->keys.end, member.keys});
        if (plan->merges) plan->merges[plan->merge_count] = merge;
        shared.first_row += member.live_queries * call->query.group;
    }
    if (plan->sequences) TRACE(plan->trace, shared_keys, sharers->count * length(sharers->keys));
}

static void add_whole_sequence(struct layout *layout, int64_t index) {
    const lowtri_attention *args = &layout->request->call->args;
    const struct sequence sequence = lowtri_sequence_at(args, index);
    add_sequence(layout, &sequence, args->batch, false);
}

/* Not inlined, so that other calls do without its stack. */
__attribute__((noinline)) static void add_sequences_that_may_share(struct layout *layout) {
    const struct call *call = layout->request->call;
    layout->plan->merges =
        arena_take(layout->arena, (size_t)call->args.batch * sizeof *layout->plan->merges);
    struct sharer_search search;
    struct sharers sharers;
    start_sharer_search(&search, call);
    while (lowtri_next_sharers(&search, &sharers)) {
        if (sharers.count > 1)
            add_sharers(layout, &sharers);
        else
            add_whole_sequence(layout, sharers.members[0]);
    }
}

struct totals lowtri_plan_forward(const struct request *request, lowtri_plan *plan,
                                  struct arena *arena) {
    const struct call *call = request->call;
    const int64_t batch = call->args.queries ? call->args.batch : 0;
    const bool may_share = batch && lowtri_may_share_keys(call);
    /* A sharer has keys of its own on either side, and two or more have a pool. */
    const int64_t room = may_share ? 2 * batch + batch / 2 : batch;
    plan->sequences = arena_take(arena, (size_t)room * sizeof *plan->sequences);

    struct layout layout = {request, plan, arena, .back = room};
    if (may_share) add_sequences_that_may_share(&layout);
    for (int64_t i = 0; !may_share && i < batch; i++) add_whole_sequence(&layout, i);
    layout.totals.queries = min64(layout.totals.queries, call->most_queries);

    plan->sequence_count = layout.front + room - layout.back;
    for (int64_t i = 0, task = 0; plan->sequences && i < plan->sequence_count; i++) {
        if (i >= layout.front && layout.back > layout.front)
            plan->sequences[i] = plan->sequences[i - layout.front + layout.back];
        plan->sequences[i].first_task = task;
        task += plan->sequences[i].task_count;
    }
    return layout.totals;
}
